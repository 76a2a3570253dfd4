// Finished runs side by side: what differed between them, and how each scored.

import { requestJson } from "./api.js";
import { createElement, getById, setContent } from "./dom.js";
import {
  formatInterval,
  formatNumber,
  getJobTitle,
  getKindTitle,
  getMetricDirection,
  getMetricTitle,
  getTableTitle,
} from "./formatting.js";

const ROLES = {
  group: "Kept together by",
  time: "Ordered by",
  series: "Series",
  horizon: "Steps ahead",
  weight: "Weighted by",
  exposure: "Exposure",
};
const MAX_LISTED_COLUMNS = 8;
const SIGNS = { "higher is better": -1, "lower is better": 1 };

/** Returns the scores of the model that the job's headline names, by metric. */
function getScores({ result, headline }) {
  const model = result.models?.find(({ name }) => name === headline.model) ?? result;
  return { [headline.metric]: headline, ...model.metrics };
}

/** Returns the names of the features that `job` lacks and another of `jobs` has. */
function formatMissingFeatures(job, jobs) {
  const features = new Set(job.spec.features);
  const names = [...new Set(jobs.flatMap((other) => other.spec.features ?? []))].filter((name) => !features.has(name));
  const omittedCount = names.length - MAX_LISTED_COLUMNS;
  return names.slice(0, MAX_LISTED_COLUMNS).join(", ") + (omittedCount > 0 ? ` and ${omittedCount} more` : "");
}

const createRow = (title, cells) => createElement("tr", {}, createElement("th", { scope: "row" }, title), ...cells);

function createAttributeRows(jobs, datasets) {
  const attributes = [
    ["Kind", jobs.map(getKindTitle)],
    ["Table", datasets.map(getTableTitle)],
    ["Rows", jobs.map((job) => job.result.n_rows.toLocaleString("en"))],
    ["Target", jobs.map((job) => job.spec.target)],
    ["Positive class", jobs.map((job) => String(job.spec.positive_label ?? ""))],
    ["Without", jobs.map((job) => formatMissingFeatures(job, jobs))],
    ...Object.entries(ROLES).map(([role, title]) => [title, jobs.map((job) => String(job.spec[role] ?? ""))]),
    ["Model", jobs.map((job) => job.headline.model)],
    ["Warning", jobs.map((job) => (job.headline.undermined ? "yes: see its report" : ""))],
  ];
  return attributes
    .filter(([title, texts]) => new Set(texts).size > 1 || (texts[0] && ["Model", "Positive class"].includes(title)))
    .map(([title, texts]) =>
      createRow(
        title,
        texts.map((text) => createElement("td", {}, createElement("bdi", {}, text || "–"))),
      ),
    );
}

/** The best score in each row is marked, but only among runs that are comparable and have no warning. */
function createMetricRows(jobs, isComparable) {
  const scores = jobs.map(getScores);
  return [...new Set(scores.flatMap(Object.keys))].map((metric) => {
    const metricScores = scores.map((jobScores) => jobScores[metric] ?? {});
    const losses = metricScores.map(({ estimate }, index) =>
      jobs[index].headline.undermined ? NaN : (estimate ?? NaN) * SIGNS[getMetricDirection(metric)],
    );
    const minLoss = isComparable ? Math.min(...losses.filter(Number.isFinite)) : NaN;
    const createCell = ({ estimate, interval }, index) =>
      createElement(
        "td",
        { className: losses[index] === minLoss ? "best" : "" },
        formatNumber(estimate),
        interval && createElement("small", {}, formatInterval(interval)),
      );
    return createRow(getMetricTitle(metric), metricScores.map(createCell));
  });
}

export async function compareJobs(ids) {
  const jobs = await Promise.all(ids.map((id) => requestJson(`jobs/${id}`)));
  const datasets = await Promise.all(jobs.map((job) => requestJson(`datasets/${job.dataset_id}`)));
  const tasks = jobs.map(({ spec, result }, index) =>
    JSON.stringify([
      ...[datasets[index].sha256, result.n_rows, spec.target, spec.task],
      ...Object.keys(ROLES).map((role) => spec[role]),
    ]),
  );
  const isComparable = new Set(tasks).size === 1;
  const note = isComparable
    ? "The best estimate of each metric is marked. Where intervals overlap, a compare job can test the difference."
    : "These runs differ in their rows, target, roles or horizon, so a better score need not mean a better model.";
  const container = getById("comparison");
  const close = createElement("button", { className: "link", onclick: () => setContent(container) }, "Close");
  const titles = jobs.map((job) => createElement("th", { scope: "col" }, createElement("bdi", {}, getJobTitle(job))));
  const table = createElement(
    "table",
    {},
    createElement("thead", {}, createElement("tr", {}, createElement("td"), ...titles)),
    createElement("tbody", {}, ...createAttributeRows(jobs, datasets), ...createMetricRows(jobs, isComparable)),
  );
  setContent(
    container,
    createElement("div", {}, createElement("h3", {}, "Side by side"), close),
    createElement("p", { className: "note" }, note),
    createElement("div", { className: "scroll", tabIndex: 0 }, table),
  );
  container.focus();
}
