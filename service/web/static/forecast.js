// The controls of a run that forecasts from history: its next steps, with optional future values and newer history.

import { buildUrl, deleteResource, request, requestJson } from "./api.js";
import { cloneTemplate, createElement, getFilledFields, onFileSelected, setTextParts } from "./dom.js";
import { formatNumber, toFileStem } from "./formatting.js";
import { createDownloadButton, renderResponseFindings, showOutcome, withSuggestion } from "./outcome.js";

const MAX_PREVIEW_ROWS = 200;
const CSV_FIELD = /("(?:[^"]|"")*"|[^,\r\n]*)(,|\r?\n)/gy;
/** The last columns of a forecast's CSV, which follow the series and the time. */
const VALUE_TITLES = ["Step", "Forecast", "Low", "High"];

/** Returns the first `maxRowCount` rows of the CSV `text`, each a list of strings. */
function parseCsv(text, maxRowCount) {
  const rows = [];
  let row = [];
  for (const [, field, separator] of text.matchAll(CSV_FIELD)) {
    row.push(field.startsWith('"') ? field.slice(1, -1).replaceAll('""', '"') : field);
    if (separator === ",") continue;
    if (rows.push(row) === maxRowCount) break;
    row = [];
  }
  return rows;
}

/** Returns a formatter with enough digits to distinguish `values`, which are a forecast and its interval's ends. */
function createValueFormatter(values) {
  const [width, magnitude] = [Math.max(...values) - Math.min(...values), Math.abs(values[0])];
  if (!(width > 0 && width < magnitude / 10)) return formatNumber;
  const digits = Math.min(Math.max(1 - Math.floor(Math.log10(width)), 0), 20);
  const options = { minimumFractionDigits: digits, maximumFractionDigits: digits };
  return (value) => value.toLocaleString("en", options).replace("-", "−");
}

/** `keyCount` is the number of leading columns that identify a row: any series, and the time. */
function createTable([header, ...rows], keyCount) {
  const classNames = [...Array(keyCount).fill("key"), "step-number"];
  const createCell = (tag, text, index) =>
    createElement(tag, { className: classNames[index] ?? "" }, createElement("bdi", {}, text));
  const createRow = (tag, texts) => createElement("tr", {}, ...texts.map((text, index) => createCell(tag, text, index)));
  const formatRow = (row) => {
    const values = row.slice(keyCount + 1).map(Number);
    return [...row.slice(0, keyCount + 1), ...values.map(createValueFormatter(values))];
  };
  const titles = header.map((name, index) => VALUE_TITLES[index - keyCount] ?? name);
  const table = createElement(
    "table",
    {},
    createElement("thead", {}, createRow("th", titles)),
    createElement("tbody", {}, ...rows.map((row) => createRow("td", formatRow(row)))),
  );
  return createElement("div", { className: "scroll preview", tabIndex: 0 }, table);
}

/** Resolves to the forecast's CSV response. The API takes a file of history as a dataset, which is deleted after. */
async function requestForecast(job, fields, { future, history }, readOptions) {
  const send = (historyId) => {
    const options = { ...fields, history: historyId, format: "csv" };
    const path = `jobs/${job.id}/forecast`;
    return future
      ? request(buildUrl(path, { ...readOptions, ...options }), { method: "POST", file: future })
      : request(buildUrl(path), { method: "POST", json: options });
  };
  if (!history) return send();
  const query = { ...readOptions, name: history.name };
  const { id } = await requestJson("datasets", { method: "POST", query, file: history });
  try {
    return await send(id);
  } finally {
    await deleteResource(`datasets/${id}`);
  }
}

function showForecast(form, job, files, readOptions = {}) {
  const { model, horizon, series, interval } = getFilledFields(form);
  const fields = {
    model,
    horizon: horizon && Number(horizon),
    series: series && [series],
    interval: interval && Number(interval),
  };
  const retry = (suggestion) => showForecast(form, job, files, withSuggestion(readOptions, suggestion));
  return showOutcome(form, "Forecasting…", retry, async () => {
    const response = await requestForecast(job, fields, files, readOptions);
    const blob = await response.blob();
    const rows = parseCsv(await blob.text(), MAX_PREVIEW_ROWS + 2);
    const note = `The first ${MAX_PREVIEW_ROWS} rows are shown. The download has them all.`;
    return [
      renderResponseFindings(response, form),
      createTable(rows.slice(0, MAX_PREVIEW_ROWS + 1), job.spec.series ? 2 : 1),
      ...(rows.length > MAX_PREVIEW_ROWS + 1 ? [createElement("p", { className: "note" }, note)] : []),
      createDownloadButton(blob, `${toFileStem(job.spec.target)}-forecast.csv`, "Download the forecast"),
    ];
  });
}

/** Shows the default horizon of `forecast`, and which columns each file needs. */
function describeInputs(form, { spec }, forecast) {
  const keys = [spec.series, spec.time];
  const historyColumns = new Set([...keys, spec.target, ...spec.features, ...forecast.past_features]);
  form.elements.horizon.placeholder = forecast.horizon;
  form.elements.series.parentNode.hidden = !spec.series;
  form.querySelector(".future").hidden = !forecast.known_features.length;
  setTextParts(form.querySelector(".future .names"), [...keys, ...forecast.known_features], ", ");
  setTextParts(form.querySelector(".history .names"), [...historyColumns], ", ");
}

/** `forecasts` maps the name of each model of `job` that forecasts from history to its `model.forecast`. */
export function createForecastForm(job, forecasts) {
  const form = cloneTemplate("forecast-form").firstElementChild;
  const { model } = form.elements;
  const files = {};
  const update = () => {
    describeInputs(form, job, forecasts.get(model.value));
    form.querySelector(".outcome").replaceChildren(); // It was for other inputs.
  };
  model.append(...[...forecasts.keys()].map((name) => new Option(name, name, false, name === job.headline.model)));
  model.parentNode.hidden = job.kind !== "compare";
  form.oninput = update;
  for (const role of ["future", "history"]) {
    const container = form.querySelector(`.${role}`);
    const setFile = (file) => {
      files[role] = file;
      container.querySelector(".selected").hidden = !file;
      setTextParts(container.querySelector(".selected span"), [file?.name]);
      update();
    };
    onFileSelected(container.querySelector("[type=file]"), setFile);
    container.querySelector(".selected button").onclick = () => setFile(undefined);
  }
  form.onsubmit = (event) => {
    event.preventDefault();
    showForecast(form, job, files);
  };
  update();
  return form;
}
