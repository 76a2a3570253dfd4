// DOM helpers. User text is inserted only as text nodes, so it is never parsed as HTML.

export const getById = (id) => document.getElementById(id);

export function createElement(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter((child) => child || child === 0));
  return node;
}

export const cloneTemplate = (templateId) => getById(templateId).content.cloneNode(true);

/** Sets `node` to the non-empty `parts`, each bidi-isolated so that right-to-left text does not reorder them. */
export function setTextParts(node, parts, separator = " · ") {
  const nonEmptyParts = parts.filter(Boolean);
  if (node.textContent === nonEmptyParts.join(separator)) return;
  node.replaceChildren(...nonEmptyParts.flatMap((part) => [separator, createElement("bdi", {}, part)]).slice(1));
}

/** Shows the children in a container, or hides the container if there are none. */
export function setContent(container, ...children) {
  container.replaceChildren(...children);
  container.hidden = !children.length;
}

/** Returns an event handler that runs `action`, and shows any error's message in `container`. */
export const withErrorDisplay = (container, action) => async (event) => {
  event?.preventDefault();
  setContent(container);
  try {
    await action(event);
  } catch (error) {
    setContent(container, error.message);
  }
};

/** Calls `handleFile` with each selected file. The input is cleared, so the same file can be selected again. */
export function onFileSelected(input, handleFile) {
  input.onchange = () => {
    const [file] = input.files;
    input.value = "";
    if (file) handleFile(file);
  };
}

/** Returns the non-empty fields of `form`. */
export const getFilledFields = (form) =>
  Object.fromEntries([...new FormData(form)].filter(([, value]) => value !== ""));

export function saveBlob(blob, name) {
  const href = URL.createObjectURL(blob);
  createElement("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** Updates the rows of `list` to match `items`. Existing rows are reused, so a refresh loses no focus or click. */
export function reconcileRows(list, items, templateId, updateRow) {
  const existingRows = new Map([...list.children].map((row) => [row.dataset.id, row]));
  const ids = new Set(items.map((item) => item.id));
  for (const [id, row] of existingRows) if (!ids.has(id)) row.remove();
  items.forEach((item, index) => {
    const row = existingRows.get(item.id) ?? cloneTemplate(templateId).firstElementChild;
    row.dataset.id = item.id;
    updateRow(row, item);
    if (list.children[index] !== row) list.insertBefore(row, list.children[index] ?? null);
  });
}
