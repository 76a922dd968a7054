// Calls the coordinator's HTTP API. Every failure is a `Problem`, but for the caller's own abort.

const TOKEN = "freshet.token";

/** Tells of `refused` (the token is not valid) and `connection` (`detail` is a `Problem`, or null once it is back). */
export const events = new EventTarget();

export class Problem extends Error {
  /**
   * @param {{kind: string, message: string, hint?: string, span?: {start: number, end: number}, others?: any[]}} body
   * @param {number} [status] The HTTP status, or 0 if there was no answer.
   */
  constructor(body, status = 0) {
    super(body.message);
    Object.assign(this, { others: [] }, body, { status });
  }
}

export const token = {
  get: () => sessionStorage.getItem(TOKEN),
  set: (value) => sessionStorage.setItem(TOKEN, value),
  clear: () => sessionStorage.removeItem(TOKEN),
};

/** A template tag that keeps each value within one segment: path`jobs/${name}/stop`. */
export function path(parts, ...values) {
  return String.raw({ raw: parts }, ...values.map(encodeURIComponent));
}

/** `?a=1&b=2`, without the empty values. */
export function queryString(query = {}) {
  const text = String(new URLSearchParams(Object.entries(query).filter(([, value]) => value != null && value !== "")));
  return text && `?${text}`;
}

function announce(type, detail) {
  events.dispatchEvent(new CustomEvent(type, { detail }));
}

/** Awaits something that fails only if the connection does. */
async function overNetwork(promise, signal) {
  try {
    return await promise;
  } catch {
    signal?.throwIfAborted();
    const problem = new Problem({ kind: "unavailable", message: "The coordinator does not answer." });
    announce("connection", problem);
    throw problem;
  }
}

/** @typedef {{query?: Record<string, any>, signal?: AbortSignal}} Options */

async function send(method, route, body, { query, signal } = {}) {
  const headers = { Authorization: `Bearer ${token.get()}` };
  if (body !== undefined) headers["Content-Type"] = "application/json";
  const request = { method, headers, signal, body: JSON.stringify(body), cache: "no-store" };
  const response = await overNetwork(fetch(`api/v1/${route}${queryString(query)}`, request), signal);
  if (response.ok) {
    announce("connection", null);
    return response;
  }
  // A proxy in front of the coordinator answers in words of its own.
  const unexplained = { kind: "unavailable", message: `The server answered with status ${response.status}.` };
  const problem = new Problem({ ...unexplained, ...(await response.json().catch(() => null)) }, response.status);
  if (response.status === 401) announce("refused", problem);
  if (response.status > 501 && method === "GET") announce("connection", problem);
  throw problem;
}

async function call(method, route, body, options) {
  const response = await send(method, route, body, options);
  const text = await overNetwork(response.text(), options?.signal);
  return text ? JSON.parse(text) : null;
}

/** @type {(route: string, options?: Options) => Promise<any>} */
export const get = (route, options) => call("GET", route, undefined, options);
/** @type {(route: string, body?: any, options?: Options) => Promise<any>} */
export const post = (route, body = {}, options) => call("POST", route, body, options);
/** @type {(route: string, body: any, options?: Options) => Promise<any>} */
export const put = (route, body, options) => call("PUT", route, body, options);
/** @type {(route: string, options?: Options) => Promise<any>} */
export const remove = (route, options) => call("DELETE", route, undefined, options);

/**
 * The values of an answer that has one on each line, as they come. It is a POST if there is a `body`.
 * @param {string} route
 * @param {any} [body]
 * @param {Options} [options]
 */
export async function* stream(route, body, options) {
  const response = await send(body === undefined ? "GET" : "POST", route, body, options);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  try {
    for (let unfinished = ""; ; ) {
      const { done, value } = await overNetwork(reader.read(), options?.signal);
      if (done) return;
      const lines = value.split("\n");
      lines[0] = unfinished + lines[0];
      unfinished = lines.pop();
      for (const line of lines) if (line) yield JSON.parse(line);
    }
  } finally {
    reader.cancel().catch(() => {});
  }
}
