// Assigning a role to each column, and starting a run.

import { requestJson } from "./api.js";
import { nameControls } from "./control_names.js";
import { createElement, getById, getFilledFields, setContent, setTextParts, withErrorDisplay } from "./dom.js";
import { TYPE_LABELS } from "./suggestions.js";
import { describeJobState, isUnfinished } from "./formatting.js";

const ROLES = ["target", "group", "time", "series", "weight", "exposure"];

const form = getById("start");
let datasetId = null;
/** The spec that was sent last, its idempotency key, and the id of its job. */
let submission = null;

/** Returns the columns that are ticked for `field`, which is "exclude" or "past_features". */
const getCheckedColumns = (field) => [...form.querySelectorAll(`.${field} :checked`)].map(({ value }) => value);

function createTypeSelect(column, changeType) {
  if (!changeType) return TYPE_LABELS[column.type];
  const choices = Object.entries(TYPE_LABELS).map(
    ([type, text]) => new Option(text, type, false, type === column.type),
  );
  const onchange = (event) => changeType({ option: "types", column: column.name, value: event.target.value });
  return createElement("select", { ariaLabel: `Type of ${column.name}`, onchange }, ...choices);
}

function createCheckboxCell(field, ariaLabel, value, checkedColumns) {
  const checked = checkedColumns[field].includes(value);
  const checkbox = createElement("input", { type: "checkbox", value, checked, ariaLabel });
  return createElement("td", { className: field }, checkbox);
}

function createColumnRow(column, rows, checkedColumns, changeType) {
  const values = createElement("td", { className: "values" });
  setTextParts(
    values,
    rows.map((row) => String(row[column.name] ?? "–").replace(/T00:00:00Z?$/, "")),
    ", ",
  );
  return createElement(
    "tr",
    {},
    createElement("th", { scope: "row" }, createElement("bdi", {}, column.name)),
    createElement("td", {}, createTypeSelect(column, changeType)),
    values,
    createElement("td", {}, column.n_missing.toLocaleString("en")),
    createCheckboxCell("exclude", `Exclude ${column.name}`, column.name, checkedColumns),
    createCheckboxCell("past_features", `Past only: ${column.name}`, column.name, checkedColumns),
  );
}

/** Shows and enables the controls of a forecast only while a time column is selected. */
function updateForecastControls() {
  const hasTime = Boolean(form.elements.time.value);
  Object.assign(getById("forecast-options"), { hidden: !hasTime, disabled: !hasTime });
  form.classList.toggle("has-time", hasTime);
}

/** Returns the spec for the form's values. A ticked column that has a role, or is excluded, is no past feature. */
function buildSpec() {
  const { horizon, seasons, use_history: usesHistory, ...fields } = getFilledFields(form);
  const exclude = getCheckedColumns("exclude").filter((name) => name !== fields.target);
  const unavailable = new Set([...exclude, ...ROLES.map((role) => fields[role])]);
  const pastFeatures = fields.time ? getCheckedColumns("past_features").filter((name) => !unavailable.has(name)) : [];
  return {
    kind: "model_selection",
    dataset_id: datasetId,
    exclude,
    ...fields,
    horizon: horizon && Number(horizon),
    seasons: seasons?.match(/\d+/g).map(Number),
    use_history: usesHistory && usesHistory === "true",
    past_features: pastFeatures.length ? pastFeatures : undefined,
  };
}

export function hideRoles() {
  form.hidden = true;
}

/** `rows` are the table's first rows. `changeType`, if given, parses the file again with another column type. */
export function showRoles(dataset, rows, { preservesRoles, changeType }) {
  if (!preservesRoles) form.reset();
  const selected = getFilledFields(form);
  const checkedColumns = preservesRoles
    ? { exclude: getCheckedColumns("exclude"), past_features: getCheckedColumns("past_features") }
    : { exclude: [], past_features: [] };
  for (const role of ROLES) {
    form.elements[role].replaceChildren(
      new Option(role === "target" ? "(choose)" : "(nothing)", ""),
      ...dataset.columns.map(({ name }) => new Option(name, name, false, name === selected[role])),
    );
  }
  getById("columns").replaceChildren(
    ...dataset.columns.map((column) => createColumnRow(column, rows, checkedColumns, changeType)),
  );
  updateForecastControls();
  datasetId = dataset.id;
  submission = null;
  setContent(getById("started"));
  setContent(getById("start-error"));
  form.hidden = false;
}

/** Keeps the line under the start button up to date, so that the run can be followed without scrolling. */
export function showStarted(jobs, openRun) {
  const job = jobs.find(({ id }) => id === submission?.jobId);
  if (!job) return;
  if (getById("started").hidden) {
    const link = createElement(
      "button",
      { type: "button", className: "link", onclick: () => openRun(job.id) },
      "Go to the run",
    );
    setContent(getById("started"), createElement("b"), " ", createElement("span"), " ", link);
  }
  const [status, details] = getById("started").children;
  status.textContent = isUnfinished(job)
    ? "Started."
    : job.status === "succeeded"
      ? "Finished."
      : `The run ${job.status === "failed" ? "failed" : "was cancelled"}.`;
  setTextParts(details, describeJobState(job));
}

/** Sending the same spec again, as a double click does, gives the same job unless that one was stopped. */
async function submitJob(spec) {
  const text = JSON.stringify(spec);
  const isRepeat = submission?.text === text;
  if (!isRepeat) submission = { text, key: crypto.getRandomValues(new Uint32Array(4)).join("-") };
  const attempt = submission;
  const job = await requestJson("jobs", { method: "POST", json: spec, headers: { "Idempotency-Key": attempt.key } });
  if (isRepeat && (job.status === "cancelled" || job.status === "failed")) {
    submission = null;
    return submitJob(spec);
  }
  attempt.jobId = job.id;
  dispatchEvent(new CustomEvent("started", { detail: job }));
}

form.elements.target.onchange = () => (form.elements.task.value = "");
form.elements.time.onchange = updateForecastControls;

form.onsubmit = withErrorDisplay(getById("start-error"), async () => {
  setContent(getById("started"));
  getById("go").disabled = true;
  try {
    await submitJob(buildSpec());
  } catch (error) {
    throw new Error(nameControls(error.message), { cause: error });
  } finally {
    getById("go").disabled = false;
  }
});
