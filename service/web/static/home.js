// The front page's entry point. It refreshes both lists on a timer, and on every "changed" event.

import { ROOT, listNewest } from "./api.js";
import { getById, setContent } from "./dom.js";
import { forgetKey, getKey } from "./key.js";
import { showStarted } from "./roles.js";
import { clearFilters, fetchRuns, openRun, showRuns } from "./runs.js";
import { showTables } from "./tables.js";
import { isUnfinished } from "./formatting.js";

const PAGE_SIZE = 20;
const BUSY_POLL_MS = 700;
const IDLE_POLL_MS = 3000;

const itemLimits = { jobs: PAGE_SIZE, datasets: PAGE_SIZE };
let latestRefreshId = 0;
let timer = null;
let wasUnreachable = false;

function renderLists(jobs, datasets) {
  showTables(datasets.items);
  showRuns(jobs.items, new Map(datasets.items.map(({ id, name }) => [id, name])));
  showStarted(jobs.items, openRun);
  getById("more-jobs").hidden = !jobs.hasOlder;
  getById("more-datasets").hidden = !datasets.hasOlder;
  getById("forget").hidden = !getKey();
  getById("content").hidden = false;
}

async function refresh() {
  const refreshId = ++latestRefreshId;
  let delay = IDLE_POLL_MS;
  clearTimeout(timer);
  try {
    const [jobs, datasets] = await Promise.all([
      fetchRuns(itemLimits.jobs),
      listNewest("datasets", itemLimits.datasets),
    ]);
    if (refreshId !== latestRefreshId) return;
    renderLists(jobs, datasets);
    if (wasUnreachable) setContent(getById("problem"));
    wasUnreachable = false;
    if (jobs.items.some(isUnfinished)) delay = BUSY_POLL_MS;
  } catch (error) {
    if (refreshId !== latestRefreshId) return;
    wasUnreachable = true;
    setContent(getById("problem"), `${error.message} This page will keep trying.`);
  }
  timer = setTimeout(() => document.hidden || refresh(), delay);
}

addEventListener("changed", refresh);
addEventListener("started", ({ detail: job }) => {
  showStarted([job], openRun);
  getById("started").scrollIntoView({ block: "nearest" });
  clearFilters();
});
document.addEventListener("visibilitychange", () => document.hidden || refresh());
for (const list of Object.keys(itemLimits)) {
  getById(`more-${list}`).onclick = () => {
    itemLimits[list] += PAGE_SIZE;
    refresh();
  };
}
getById("forget").onclick = forgetKey;
for (const node of document.querySelectorAll(".origin")) node.textContent = ROOT.href.replace(/\/$/, "");
refresh();
