// Formatting of numbers, times and jobs. Metrics and job kinds have the same titles as in reports.

import { getById } from "./dom.js";

const { metrics, kinds } = JSON.parse(getById("vocabulary").textContent);

export const getMetricTitle = (name) => metrics[name].title;
export const getMetricDirection = (name) => metrics[name].direction;
export const getKindTitle = (job) => kinds[job.kind];
export const getJobTitle = (job) => job.spec.name || `${getKindTitle(job)}: ${job.spec.target}`;
export const getTableTitle = (dataset) => dataset.name || "Unnamed table";
export const isUnfinished = (job) => job.status === "queued" || job.status === "running";

export const toFileStem = (name) => name.replace(/[^\p{L}\p{N}_-]+/gu, "-");
export const formatCount = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
export const formatTableSize = (dataset) =>
  `${formatCount(dataset.n_rows, "row")}, ${formatCount(dataset.n_columns, "column")}`;
export const formatDateTime = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

export function formatNumber(value) {
  if (value === null || value === undefined) return "–";
  const digits = Math.abs(value) < 100 ? { minimumSignificantDigits: 3, maximumSignificantDigits: 3 } : {};
  return value.toLocaleString("en", { maximumFractionDigits: 0, ...digits }).replace("-", "−");
}

export function formatInterval([low, high]) {
  if (high === null) return `${formatNumber(low)} or more`;
  return low === null ? `${formatNumber(high)} or less` : `${formatNumber(low)} to ${formatNumber(high)}`;
}

function formatDuration(seconds) {
  if (seconds < 90) return formatCount(Math.max(Math.round(seconds), 1), "second");
  return seconds < 5400
    ? formatCount(Math.round(seconds / 60), "minute")
    : formatCount(Math.round(seconds / 3600), "hour");
}

export const getProgressFraction = (job) => job.progress.done / job.progress.total;

/** Returns phrases that describe the progress or the outcome of `job`. */
export function describeJobState(job) {
  const { headline, leaders, estimated_seconds: seconds } = job;
  if (job.status === "queued")
    return ["Waiting for its turn", seconds && `should take about ${formatDuration(seconds)}`];
  if (job.status === "running") {
    return [
      `${Math.floor(100 * getProgressFraction(job))}% done`,
      seconds && `about ${formatDuration(seconds * (1 - getProgressFraction(job)))} left`,
      leaders.length &&
        `ahead so far: ${leaders
          .slice(0, 3)
          .map((leader) => leader.name)
          .join(", ")}`,
    ];
  }
  if (!headline) return [job.error?.detail];
  const interval = headline.interval ? ` (${formatInterval(headline.interval)})` : "";
  const score = `${getMetricTitle(headline.metric)} ${formatNumber(headline.estimate)}${interval}`;
  const positiveLabel = job.spec.positive_label ?? null;
  return [headline.estimate !== null && score, headline.model, positiveLabel !== null && `positive: ${positiveLabel}`];
}
