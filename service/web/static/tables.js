// The list of stored tables.

import { deleteResource } from "./api.js";
import { getById, reconcileRows, setTextParts, withErrorDisplay } from "./dom.js";
import { selectStoredDataset } from "./upload.js";
import { formatDateTime, formatTableSize, getTableTitle } from "./formatting.js";

async function deleteTable(dataset) {
  if (!confirm(`Delete “${getTableTitle(dataset)}” and every run on it? This cannot be undone.`)) return;
  await deleteResource(`datasets/${dataset.id}`, { cascade: true });
  dispatchEvent(new Event("changed"));
}

function fillRow(row, dataset) {
  setTextParts(row.querySelector("strong"), [getTableTitle(dataset)]);
  setTextParts(row.querySelector(".note"), [formatTableSize(dataset), formatDateTime(dataset.created_at), dataset.id]);
  row.querySelector(".use").onclick = () => selectStoredDataset(dataset);
  row.querySelector(".danger").onclick = withErrorDisplay(getById("problem"), () => deleteTable(dataset));
}

export const showTables = (datasets) => reconcileRows(getById("datasets"), datasets, "dataset-row", fillRow);
