// The API's messages about a file name the option that resolves them, as in "set date_order=dmy".
// Here each becomes a button.

import { createElement } from "./dom.js";

export const TYPE_LABELS = {
  number: "numbers",
  category: "labels",
  boolean: "true or false",
  datetime: "dates",
  time: "times of day",
};

const LABELS = {
  "date_order=dmy": "Day first",
  "date_order=mdy": "Month first",
  "date_order=ymd": "Year first",
  "decimal=point": "The point is the decimal mark",
  "decimal=comma": "The comma is the decimal mark",
  "header=true": "The first row holds names",
  "header=false": "The first row is data",
  "units_row=true": "That row holds units",
  "units_row=false": "That row is data",
  "keep_case=true": "Keep them apart",
  "usual_missing=false": "Read them as labels",
  "skip_footer=0": "Keep every row",
  "skip_footer=1": "Leave out the last row",
};

function parseSuggestions(message) {
  const optionSuggestions = [...message.matchAll(/\b(\w+)=(\w+)/g)]
    .filter(([text]) => Object.hasOwn(LABELS, text))
    .map(([text, option, value]) => ({ label: LABELS[text], option, value }));
  const missingSuggestions = [...message.matchAll(/\bmissing=(.+?)(?= to read|[.,;]?$|[.,;] )/g)].map(([, value]) => ({
    label: `Read “${value}” as missing`,
    option: "missing",
    value,
  }));
  const typeSuggestions = [...message.matchAll(/\btypes=(.+?):(number|category|boolean|datetime|time)\b/g)].map(
    ([, column, value]) => ({ label: `Read “${column}” as ${TYPE_LABELS[value]}`, option: "types", column, value }),
  );
  return [...optionSuggestions, ...missingSuggestions, ...typeSuggestions];
}

/** Returns the nodes that show `message`, with a button for each suggestion. Without `apply` there are no buttons. */
export function renderMessage(message, apply) {
  const text = message.split(/(?<![\w'"`])`([a-z_][\w.=:]*)`(?![\w'"`])/);
  const buttons = (apply ? parseSuggestions(message) : []).map((suggestion) =>
    createElement("button", { type: "button", className: "quiet", onclick: () => apply(suggestion) }, suggestion.label),
  );
  return [
    ...text.map((part, index) => (index % 2 ? createElement("code", {}, part) : part)),
    ...(buttons.length ? [createElement("div", { className: "suggestions" }, ...buttons)] : []),
  ];
}

export const renderFindings = (findings, apply) =>
  findings.map((finding) => createElement("li", {}, ...renderMessage(finding.message, apply)));
