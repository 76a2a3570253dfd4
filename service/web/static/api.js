// Requests to the API. URLs are relative to this script's, so the page works behind any path prefix.

import { getKey, promptForKey } from "./key.js";

export const ROOT = new URL("..", import.meta.url);

const UNREACHABLE = "The server cannot be reached. Check that it is running, and that you are online.";
const UPLOAD_INTERRUPTED =
  "The upload was interrupted. The connection may have dropped, or the file may have changed or be larger than " +
  "the server allows. Select it again to retry.";
const PROXY_ERRORS = {
  413: "The file is larger than the server, or a proxy in front of it, allows.",
  502: UNREACHABLE,
  504: "The server took too long to answer.",
};

export class ApiError extends Error {
  /** `status` is null if there was no response. */
  constructor(message, status = null) {
    super(message);
    this.status = status;
  }
}

/** A list in `query` repeats its parameter. */
export function buildUrl(path, query = {}) {
  const url = new URL(`v1/${path}`, ROOT);
  for (const [name, values] of Object.entries(query)) {
    for (const value of [values ?? []].flat()) url.searchParams.append(name, value);
  }
  return url;
}

/** Resolves to a successful response, prompting for the key and retrying after a 401. */
export async function request(url, { json, file, headers, ...options } = {}) {
  const key = getKey();
  const requestHeaders = new Headers(headers);
  if (key) requestHeaders.set("Authorization", `Bearer ${key}`);
  if (json || file) requestHeaders.set("Content-Type", json ? "application/json" : "application/octet-stream");
  const body = json ? JSON.stringify(json) : file;
  const response = await fetch(url, { ...options, headers: requestHeaders, body }).catch(() => {
    throw new ApiError(file ? UPLOAD_INTERRUPTED : UNREACHABLE);
  });
  if (response.ok) return response;
  if (response.status === 401) {
    await promptForKey(key);
    return request(url, { json, file, headers, ...options });
  }
  const problem = await response.json().catch(() => ({}));
  const fallback = PROXY_ERRORS[response.status] ?? `The server responded with status ${response.status}.`;
  throw new ApiError(problem.detail ?? fallback, response.status);
}

export const requestJson = async (path, { query, ...options } = {}) =>
  (await request(buildUrl(path, query), options)).json();

export const deleteResource = (path, query) => request(buildUrl(path, query), { method: "DELETE" });

/** Resolves to at least `count` of the newest items at `path`, and whether there are older ones. */
export async function listNewest(path, count, query = {}) {
  const items = [];
  let cursor = null;
  do {
    const page = await requestJson(path, { query: { ...query, limit: Math.min(count, 1000), cursor } });
    items.push(...page.items);
    cursor = page.next_cursor;
  } while (cursor && items.length < count);
  return { items, hasOlder: Boolean(cursor) };
}

/** Resolves to the report at `url` as a document. The server has escaped all user text in it. */
export async function fetchReport(url) {
  return new DOMParser().parseFromString(await (await request(url)).text(), "text/html");
}
