// The entry point. The URL's fragment selects the model that is shown.

import { initKeyButton } from "./api-key.js";
import { sendRequest } from "./api.js";
import { clearDashboard, showDashboard } from "./dashboard.js";
import { getElement } from "./dom.js";
import { reportErrors } from "./errors.js";
import { highlightOpenModel, loadModelList, onModelsChanged } from "./model-list.js";
import { createDamagedOverview } from "./overview.js";
import { initTrainingData } from "./training-data.js";
import { resumeTraining } from "./training-job.js";

let abortController = null;

function openModel() {
  const model = location.hash.slice(1);
  abortController?.abort();
  const { signal } = (abortController = new AbortController());
  highlightOpenModel();
  clearDashboard();
  getElement("welcome").hidden = Boolean(model);
  document.title = model ? `${model} · gpserve` : "gpserve";
  return reportErrors(getElement("model-error"), async () => {
    if (!model) return;
    const request = { operation: "summary", model: decodeURIComponent(model) };
    try {
      showDashboard(await sendRequest(request, { signal }));
    } catch (error) {
      const isDamaged = error.status === 409;
      if (isDamaged)
        getElement("model").append(createDamagedOverview(request.model.split("@")[0], signal));
      throw error;
    }
  });
}

initKeyButton(openModel);
initTrainingData();
onModelsChanged(loadModelList);
addEventListener("hashchange", openModel);
loadModelList();
openModel();
resumeTraining();
