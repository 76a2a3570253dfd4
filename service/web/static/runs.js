// The list of runs: progress, headlines, and the filters by tag and text.

import { buildUrl, listNewest, requestJson } from "./api.js";
import { compareJobs } from "./comparison.js";
import { createElement, getById, reconcileRows, setTextParts, withErrorDisplay } from "./dom.js";
import { fillPanel } from "./run_panel.js";
import {
  describeJobState,
  formatDateTime,
  getJobTitle,
  getKindTitle,
  getProgressFraction,
  isUnfinished,
} from "./formatting.js";

const selectedIds = new Set();
let tag = null;

export const fetchRuns = (count) => listNewest("jobs", count, { brief: true, search: getById("search").value, tag });

function filterByTag(selectedTag) {
  tag = selectedTag;
  getById("tag-filter").textContent = `${tag} ×`;
  getById("tag-filter").hidden = !tag;
  dispatchEvent(new Event("changed"));
}

export function clearFilters() {
  getById("search").value = "";
  filterByTag(null);
}

/** Returns the text and the CSS class of a job's badge. A result that a finding undermines is never green. */
function getBadge({ status, headline }) {
  if (headline?.verdict === "fail") return ["rule failed", "fail"];
  if (headline?.undermined && headline.verdict !== "inconclusive") return ["warning", "inconclusive"];
  return headline?.verdict ? [headline.verdict, headline.verdict] : [status, status];
}

function showTags(container, tags = []) {
  if (container.dataset.tags === JSON.stringify(tags)) return;
  container.dataset.tags = JSON.stringify(tags);
  const createTagButton = (text) =>
    createElement("button", { className: "badge", onclick: () => filterByTag(text) }, text);
  container.replaceChildren(...tags.map(createTagButton));
}

function setSelected(id, isSelected) {
  if (isSelected) selectedIds.add(id);
  else selectedIds.delete(id);
  getById("compare").disabled = selectedIds.size < 2;
  getById("compare").textContent = selectedIds.size ? `Compare ${selectedIds.size}` : "Compare";
}

function fillRow(row, job, tableName) {
  const findElement = (selector) => row.querySelector(selector);
  setTextParts(findElement("strong"), [getJobTitle(job)]);
  setTextParts(findElement(".headline"), describeJobState(job));
  setTextParts(findElement(".note"), [
    job.spec.name && `${getKindTitle(job)}: ${job.spec.target}`,
    tableName,
    formatDateTime(job.created_at),
  ]);
  showTags(findElement(".tags"), job.spec.tags);

  const [text, tone] = getBadge(job);
  Object.assign(findElement(".status"), { textContent: text, className: `badge status ${tone}` });
  Object.assign(findElement("progress"), { hidden: job.status !== "running", value: getProgressFraction(job) });
  Object.assign(findElement("a"), { hidden: isUnfinished(job), href: buildUrl(`jobs/${job.id}/report`) });
  Object.assign(findElement(".pick"), {
    ariaLabel: `Compare ${getJobTitle(job)}`,
    disabled: !job.headline,
    checked: selectedIds.has(job.id),
    onchange: (event) => setSelected(job.id, event.target.checked),
  });
  findElement(".cancel").hidden = !isUnfinished(job);
  findElement(".cancel").onclick = withErrorDisplay(getById("problem"), async () => {
    await requestJson(`jobs/${job.id}/cancel`, { method: "POST" });
    dispatchEvent(new Event("changed"));
  });

  const panel = findElement(".panel");
  findElement(".toggle").onclick = () => {
    panel.hidden = !panel.hidden;
    findElement(".toggle").ariaExpanded = String(!panel.hidden);
    fillRow(row, job, tableName);
  };
  if (!panel.hidden) fillPanel(panel, job, () => setSelected(job.id, false));
}

/** `tableNames` maps the ids of datasets to their names. */
export function showRuns(jobs, tableNames) {
  reconcileRows(getById("jobs"), jobs, "job-row", (row, job) => fillRow(row, job, tableNames.get(job.dataset_id)));
}

export function openRun(id) {
  const row = getById("jobs").querySelector(`[data-id="${id}"]`);
  if (row?.querySelector(".panel").hidden) row.querySelector(".toggle").click();
  row?.scrollIntoView({ behavior: "smooth" });
}

getById("search").oninput = () => dispatchEvent(new Event("changed"));
getById("tag-filter").onclick = () => filterByTag(null);
getById("compare").onclick = withErrorDisplay(getById("problem"), async () => {
  try {
    await compareJobs([...selectedIds]);
  } catch (error) {
    // A run that was deleted elsewhere has no checkbox left to clear.
    if (error.status === 404) for (const id of selectedIds) setSelected(id, false);
    throw error;
  }
});
