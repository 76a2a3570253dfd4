// The API's messages name fields of requests. Here each field that has a control gets that control's label.
// A control declares its field with `data-field`, and its label is its first text.

import { getById } from "./dom.js";

/** Quoted text is matched first, so that a user's column name is never rewritten. */
const TOKEN = /(?<!\w)(['"])(?:\\.|[^\\])*?\1(?!\w)|`(\w+)`(?:( to| is)? (true|false)\b)?|^(\w+)(?=: | forecasts )/g;

/** Returns the quoted label of the control for `field` in `form` or the start form, or undefined if there is none. */
export function findControlName(field, form) {
  const control = [form, getById("start")]
    .flatMap((container) => [...(container?.querySelectorAll("[data-field]") ?? [])])
    .find(({ dataset }) => dataset.field === field);
  return control && `“${control.firstChild.textContent.trim()}”`;
}

export const nameControls = (message, form) =>
  message.replace(TOKEN, (text, quote, field, verb, flag, leadingField) => {
    const name = !quote && findControlName(field ?? leadingField, form);
    if (!name) return text;
    return flag ? `${name}${verb ?? " set to"} “${flag === "true" ? "yes" : "no"}”` : name;
  });
