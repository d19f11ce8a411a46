// The file that this tab last trained on. It has columns and rows that the model does not store.

let lastTraining = null;

/** `request` is the training request that produced `summary`. */
export function storeUpload({ name, version }, { file, fileOptions }) {
  lastTraining = { model: `${name}@${version}`, upload: { file, fileOptions } };
}

/** {file, fileOptions} for a model such as "pump@3"; null if it is not the last one trained. */
export const getUpload = (model) => (lastTraining?.model === model ? lastTraining.upload : null);
