// The outcome of a request that applies a model: its progress, then its result or its error.

import { createElement, saveBlob } from "./dom.js";
import { nameControls } from "./control_names.js";
import { renderFindings, renderMessage } from "./suggestions.js";

/** Shows the nodes that `load` resolves to in `form`, unless a later request has started. `retry` takes a suggestion. */
export async function showOutcome(form, progressText, retry, load) {
  const outcome = form.querySelector(".outcome");
  const progressIndicator = createElement("p", {}, createElement("progress"), ` ${progressText}`);
  outcome.replaceChildren(progressIndicator);
  const nodes = await load().catch((error) => [
    createElement("div", { className: "error-message" }, ...renderMessage(nameControls(error.message, form), retry)),
  ]);
  if (progressIndicator.isConnected) outcome.replaceChildren(...nodes);
}

/** Returns `readOptions` with the option that a suggestion sets. */
export const withSuggestion = (readOptions, { option, value }) => ({
  ...readOptions,
  [option]: option === "missing" ? [readOptions.missing ?? [], value].flat() : value,
});

export function renderResponseFindings(response, form) {
  const findings = JSON.parse(response.headers.get("Foldwise-Findings") ?? "[]");
  const items = renderFindings(findings.map(({ message }) => ({ message: nameControls(message, form) })));
  return createElement("ul", { className: "findings" }, ...items);
}

export const createDownloadButton = (blob, fileName, label) =>
  createElement("button", { type: "button", onclick: () => saveBlob(blob, fileName) }, label);
