// The details panel of a run: its summary, its name and tags, and the controls for its model.

import { buildUrl, deleteResource, fetchReport, request, requestJson } from "./api.js";
import { findControlName } from "./control_names.js";
import { cloneTemplate, createElement, getFilledFields, onFileSelected, saveBlob, withErrorDisplay } from "./dom.js";
import { createForecastForm } from "./forecast.js";
import { getJobTitle, toFileStem } from "./formatting.js";
import { createDownloadButton, renderResponseFindings, showOutcome, withSuggestion } from "./outcome.js";

const PREVIEW_BYTES = 4096;
const PREVIEW_LINES = 6;
const KINDS_WITHOUT_OUT_OF_FOLD_PREDICTIONS = ["fit", "bootstrap", "learning_curve"];

async function showSummary(container, job) {
  const report = await fetchReport(buildUrl(`jobs/${job.id}/report`));
  container.replaceChildren(...report.querySelectorAll(".answer, .findings:not(.unused-columns)"));
  for (const code of container.querySelectorAll("code")) code.replaceWith(findControlName(code.textContent) ?? code);
}

/** Shows a button that resubmits the job with its warnings' codes added to `accept_findings`. */
function showAcceptButton(container, { spec, result }, errorBox) {
  const codes = result.findings.filter((finding) => finding.undermines_answer).map(({ code }) => code);
  const json = { ...spec, accept_findings: [...new Set([...(spec.accept_findings ?? []), ...codes])] };
  container.hidden = !codes.length;
  container.querySelector("button").onclick = withErrorDisplay(errorBox, async () => {
    container.hidden = true;
    try {
      await requestJson("jobs", { method: "POST", json });
    } catch (error) {
      container.hidden = false;
      throw error;
    }
    dispatchEvent(new Event("changed"));
  });
}

/** Requests the predictions for `file`, and shows the first rows or the error. */
function predict(form, job, file, readOptions = {}) {
  const fields = getFilledFields(form);
  form.onchange = () => {
    if (JSON.stringify(getFilledFields(form)) !== JSON.stringify(fields)) predict(form, job, file, readOptions);
  };
  const retry = (suggestion) => predict(form, job, file, withSuggestion(readOptions, suggestion));
  return showOutcome(form, "Predicting…", retry, async () => {
    const query = { ...readOptions, ...fields, format: "csv" };
    const response = await request(buildUrl(`jobs/${job.id}/predict`, query), { method: "POST", file });
    const predictions = await response.blob();
    const lines = (await predictions.slice(0, PREVIEW_BYTES).text()).split("\n").slice(0, PREVIEW_LINES);
    const name = `${toFileStem(file.name.replace(/\.\w+$/, ""))}-predicted.csv`;
    return [
      renderResponseFindings(response, form),
      createElement("pre", {}, lines.join("\n")),
      createDownloadButton(predictions, name, "Download the predictions"),
    ];
  });
}

/** Returns the `model.forecast` of each model in `result` that has one, by name. A job's only model is named "". */
function getForecastsByModel(result) {
  const models = result.kind === "compare" ? result.models : [{ name: "", model: result.model }];
  return new Map(models.filter(({ model }) => model?.forecast).map(({ name, model }) => [name, model.forecast]));
}

function setUpModelControls(panel, job, errorBox) {
  const form = panel.querySelector(".predict");
  const { model, interval } = form.elements;
  const names = job.kind === "compare" ? job.spec.models.map(({ name }) => name) : [];
  const hasOutOfFoldPredictions = !KINDS_WITHOUT_OUT_OF_FOLD_PREDICTIONS.includes(job.kind);
  const forecasts = getForecastsByModel(job.result);
  model.append(...names.map((name) => new Option(name, name, false, name === job.headline.model)));
  model.parentNode.hidden = !names.length;
  interval.parentNode.hidden = job.spec.task !== "regression" || !hasOutOfFoldPredictions;
  form.onsubmit = (event) => event.preventDefault();
  onFileSelected(form.querySelector("[type=file]"), (file) => predict(form, job, file));
  if (forecasts.size) form.before(createForecastForm(job, forecasts));

  const downloads = panel.querySelector(".downloads");
  const buttons = downloads.querySelectorAll("[data-route]");
  for (const button of buttons) {
    const { route, format } = button.dataset;
    button.onclick = withErrorDisplay(errorBox, async () => {
      const response = await request(buildUrl(`jobs/${job.id}/${route}`, { format, model: model.value || null }));
      saveBlob(await response.blob(), `${toFileStem(job.spec.target)}-${route}.${format}`);
    });
  }
  model.onchange = () => {
    const isAvailable = { model: !forecasts.has(model.value), predictions: hasOutOfFoldPredictions };
    for (const button of buttons) button.hidden = !isAvailable[button.dataset.route];
    downloads.hidden = !Object.values(isAvailable).includes(true);
    panel.querySelector(".no-export").hidden = isAvailable.model;
  };
  model.onchange();
  form.hidden = false;
}

/** Shows the controls that depend on the result, which the list of runs does not hold. */
async function showResultControls(panel, jobId, errorBox) {
  const job = await requestJson(`jobs/${jobId}`);
  showAcceptButton(panel.querySelector(".accept-findings"), job, errorBox);
  if (job.kind !== "score") setUpModelControls(panel, job, errorBox);
}

function setUpLabelForm(form, job, errorBox, onDeleted) {
  const { name, tags } = form.elements;
  name.value = job.spec.name ?? "";
  tags.value = tags.defaultValue = (job.spec.tags ?? []).join(", ");
  form.onsubmit = withErrorDisplay(errorBox, async () => {
    const labels = { name: name.value.trim() || null };
    // Tags that were set through the API may hold commas, so they are split only if they were edited.
    if (tags.value !== tags.defaultValue)
      labels.tags = tags.value
        .split(",")
        .map((tag) => tag.trim())
        .filter(Boolean);
    await requestJson(`jobs/${job.id}`, { method: "PATCH", json: labels });
    tags.defaultValue = tags.value;
    dispatchEvent(new Event("changed"));
  });
  form.querySelector(".danger").onclick = withErrorDisplay(errorBox, async () => {
    if (!confirm(`Delete “${name.value || getJobTitle(job)}” with its model? This cannot be undone.`)) return;
    await deleteResource(`jobs/${job.id}`);
    onDeleted();
    dispatchEvent(new Event("changed"));
  });
}

/** Builds the panel once, and adds the result when the job has one, so that a refresh loses no input. */
export function fillPanel(panel, job, onDeleted) {
  if (panel.dataset.status === job.status) return;
  const isNew = !panel.dataset.status;
  panel.dataset.status = job.status;
  if (isNew) panel.append(cloneTemplate("job-panel"));
  const errorBox = panel.querySelector(":scope > .error-message");
  if (isNew) setUpLabelForm(panel.querySelector(".labels"), job, errorBox, onDeleted);

  if (job.status !== "succeeded") return;
  withErrorDisplay(errorBox, async () => {
    await showResultControls(panel, job.id, errorBox);
    await showSummary(panel.querySelector(".result"), job);
  })();
}
