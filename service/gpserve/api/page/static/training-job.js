// Runs a training job and shows its progress. The job's id is stored, so a reload resumes polling.

import { getJobResult, submitJob, waitForJob } from "./api.js";
import { getElement } from "./dom.js";
import { ApiError, clearError, reportErrors } from "./errors.js";
import { getModelHash, notifyModelsChanged } from "./model-list.js";
import { loadPlotly } from "./plot.js";
import { getSessionItem, removeSessionItem, setSessionItem } from "./storage.js";
import { storeUpload } from "./training-uploads.js";

const errorBox = getElement("training-error");
let activeController = null;

getElement("cancel").onclick = () => cancelTraining();

export const cancelTraining = () => activeController?.abort();

export function showTrainingError(message) {
  clearError(errorBox);
  errorBox.textContent = message;
}

/** `prepareRequest` resolves to the training request, or to false if the user declines. */
export function startTraining(prepareRequest) {
  let request;
  let jobId; // once it is known, Retry polls that job instead of submitting another
  const getJobId = async (signal) => {
    if (jobId) return jobId;
    request = await prepareRequest();
    signal.throwIfAborted();
    return request && (jobId = await submitJob(request));
  };
  const onTrained = (summary) => storeUpload(summary, request);
  return reportErrors(errorBox, () => runJob(getJobId, onTrained), { autoRetry: false });
}

export function resumeTraining() {
  const jobId = getSessionItem("job");
  if (jobId) reportErrors(errorBox, () => runJob(() => jobId));
}

async function runJob(getJobId, onTrained) {
  cancelTraining();
  const controller = (activeController = new AbortController());
  const showProgress = ({ name, stage, progress }) => {
    if (activeController !== controller) return;
    const [stageLabel, progressBar] = getElement("progress").querySelectorAll("span, progress");
    const text = name ? `${name}: ${stage}` : stage;
    if (stageLabel.textContent !== text) stageLabel.textContent = text;
    progressBar.value = progress ?? progressBar.value;
  };
  loadPlotly().catch(() => {}); // in parallel with training; the cards report a failure
  setRunning(true);
  showProgress({ stage: "uploading", progress: 0 });
  try {
    const jobId = await getJobId(controller.signal);
    if (!jobId) return;
    const job = await trackJob(jobId, controller.signal, showProgress);
    if (job.status === "cancelled") return;
    // Without a status the error gets no Retry button, which would only poll the same job again.
    if (job.status === "failed") throw new ApiError(null, job.error.detail);
    const summary = await getJobResult(job);
    onTrained?.(summary);
    location.hash = getModelHash(summary);
    notifyModelsChanged();
  } finally {
    if (activeController === controller) setRunning(false);
  }
}

/** `waitForJob`, with the id stored for as long as the job may be running. */
async function trackJob(jobId, signal, onProgress) {
  const clearStoredJob = () => getSessionItem("job") === jobId && removeSessionItem("job");
  if (!signal.aborted) setSessionItem("job", jobId);
  try {
    const job = await waitForJob(jobId, signal, onProgress);
    clearStoredJob();
    return job;
  } catch (error) {
    if (error.status === 404) clearStoredJob();
    throw error;
  }
}

function setRunning(isRunning) {
  const [trainButton, cancelButton] = ["train", "cancel"].map(getElement);
  const hadFocus = document.activeElement === (isRunning ? trainButton : cancelButton);
  getElement("progress").hidden = !isRunning;
  trainButton.disabled = isRunning;
  if (hadFocus) (isRunning ? cancelButton : trainButton).focus();
}
