// Fetches the report at this page's URL with the API key, and replaces the page with it.

import { fetchReport } from "./api.js";
import { getById, withErrorDisplay } from "./dom.js";

withErrorDisplay(getById("problem"), async () => {
  const report = await fetchReport(location.href);
  document.documentElement.replaceWith(report.documentElement);
})();
