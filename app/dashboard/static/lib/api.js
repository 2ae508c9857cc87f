// The public API. The key travels in a header, which is why nothing here is a plain link.

import { askForKey, storedKey } from "./key.js";

/** An answer of RFC 9457 problem details. `status` is 0 if there was no answer. */
export class Problem extends Error {
  constructor({ detail, status, code, field }) {
    super(detail);
    Object.assign(this, { status, code, field });
  }
}

/** A template tag that keeps each value within its segment of a path. */
export const path = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

export function withQuery(address, query = {}) {
  const given = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
  return given.size ? `${address}?${given}` : address;
}

export async function request(method, address, { query, json, file, accept } = {}) {
  const key = storedKey();
  const headers = {
    ...(key && { Authorization: `Bearer ${key}` }),
    ...(json && { "Content-Type": "application/json" }),
    ...(accept && { Accept: accept }),
  };
  let body = json && JSON.stringify(json);
  if (file) (body = new FormData()).append("file", file);
  const response = await fetch(withQuery(address, query), { method, headers, body }).catch(() => {
    const cause = file ? ", or the file has changed since you chose it" : "";
    throw new Problem({ status: 0, detail: `The service cannot be reached${cause}.` });
  });
  if (response.ok) return response;
  const problem = new Problem({
    status: response.status,
    detail: `The service answered with the status ${response.status}.`,
    ...(await response.json().catch(() => ({}))), // a proxy's error page is not JSON
  });
  if (!["unauthorized", "predict_only"].includes(problem.code)) throw problem;
  await askForKey(key, problem);
  return request(method, address, { query, json, file, accept });
}

export const call = async (...options) => (await request(...options)).json();
export const get = (address, query) => call("GET", address, { query });
export const post = (address, json) => call("POST", address, { json });

/** For things that may have been deleted since they were referred to. */
export function getIfThere(address) {
  return get(address).catch((error) => {
    if (error.status !== 404) throw error;
    return null;
  });
}

export async function download(response, filename) {
  const href = URL.createObjectURL(await response.blob());
  Object.assign(document.createElement("a"), { href, download: filename }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
