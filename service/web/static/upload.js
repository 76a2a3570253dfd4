// Uploading a table, showing how it was parsed, and parsing it again with other options.

import { deleteResource, requestJson } from "./api.js";
import { createElement, getById, getFilledFields, onFileSelected, setContent } from "./dom.js";
import { renderFindings, renderMessage } from "./suggestions.js";
import { hideRoles, showRoles } from "./roles.js";
import { formatTableSize, getTableTitle } from "./formatting.js";

const PREVIEW_ROWS = 6;
const DELIMITER_NAMES = { ",": "commas", ";": "semicolons", "\t": "tabs", " ": "spaces" };
const DATE_ORDERS = { dmy: "day first", mdy: "month first", ymd: "year first" };

const options = getById("read-options");
/** The selected file, with the suggestions chosen for it and its latest dataset. Null for a stored table. */
let selectedUpload = null;
/** Aborted when another table is chosen, so that only the last choice is ever shown. */
let abortController = new AbortController();

function describeParsing({ format, sheet, encoding, delimiter, decimal, date_order: dateOrder, missing }) {
  const phrases = [
    `Read as ${format.toUpperCase()}`,
    sheet && `sheet ${sheet}`,
    encoding && `in ${encoding}`,
    delimiter && `split by ${DELIMITER_NAMES[delimiter] ?? delimiter}`,
    decimal === "," && "with decimal commas",
    dateOrder && `dates ${DATE_ORDERS[dateOrder]}`,
    missing.length && `missing values marked ${missing.join(" or ")}`,
  ];
  return `${phrases.filter(Boolean).join(", ")}.`;
}

/** Shows the dataset that `load` resolves to, or its error. */
async function selectDataset(title, load, preservesRoles) {
  abortController.abort();
  const { signal } = (abortController = new AbortController());
  const apply = selectedUpload && applySuggestion;
  hideRoles();
  setContent(getById("upload-error"));
  setContent(getById("table-findings"));
  getById("reading").hidden = !selectedUpload;
  getById("chosen").replaceChildren(createElement("progress"), " Reading ", createElement("bdi", {}, title), "…");
  try {
    const dataset = await load(signal);
    const preview = await requestJson(`datasets/${dataset.id}/rows`, { query: { limit: PREVIEW_ROWS }, signal });
    getById("chosen").replaceChildren(
      createElement("b", {}, createElement("bdi", {}, getTableTitle(dataset))),
      `: ${formatTableSize(dataset)}.`,
      createElement("span", { className: "note" }, describeParsing(dataset.read_as)),
    );
    setContent(getById("table-findings"), ...renderFindings(dataset.findings, apply));
    showRoles(dataset, preview.items, { preservesRoles, changeType: apply });
  } catch (error) {
    if (signal.aborted) return;
    getById("chosen").replaceChildren(createElement("b", {}, createElement("bdi", {}, title)), " could not be read.");
    setContent(getById("upload-error"), ...renderMessage(error.message, apply));
  }
}

function uploadFile() {
  const source = selectedUpload;
  const { missing = "", ...others } = getFilledFields(options);
  const missingMarkers = [...missing.split(",").map((text) => text.trim()), ...source.missingMarkers].filter(Boolean);
  const query = {
    ...others,
    name: source.file.name,
    missing: missingMarkers.length ? JSON.stringify(missingMarkers) : null,
    types: source.types.size ? JSON.stringify(Object.fromEntries(source.types)) : null,
  };
  const send = async (signal) => {
    const dataset = await requestJson("datasets", { method: "POST", query, file: source.file, signal });
    // The previous dataset of this file is obsolete. The server rejects the delete if a run uses it.
    if (source.datasetId) await deleteResource(`datasets/${source.datasetId}`).catch(() => {});
    source.datasetId = dataset.id;
    dispatchEvent(new Event("changed"));
    return dataset;
  };
  return selectDataset(source.file.name, send, Boolean(source.datasetId));
}

function applySuggestion({ option, column, value }) {
  if (option === "types") selectedUpload.types.set(column, value);
  else if (option === "missing") selectedUpload.missingMarkers.push(value);
  else options.elements[option].value = value;
  uploadFile();
}

export function selectStoredDataset(dataset) {
  selectedUpload = null;
  getById("table").scrollIntoView({ behavior: "smooth" });
  return selectDataset(getTableTitle(dataset), () => dataset, false);
}

onFileSelected(getById("file"), (file) => {
  selectedUpload = { file, types: new Map(), missingMarkers: [], datasetId: null };
  options.reset();
  uploadFile();
});

options.onsubmit = (event) => {
  event.preventDefault();
  uploadFile();
};
