// Requests to the server. Paths are relative, so the page works under a proxy's prefix.

const TOKEN = "turnlog.token";
const UNREACHABLE = "The server can't be reached.";

export const token = {
  get: () => sessionStorage.getItem(TOKEN),
  set: (value) => sessionStorage.setItem(TOKEN, value),
  forget: () => sessionStorage.removeItem(TOKEN),
};

/** `status` is 0 when the server gave no answer. */
export class ApiError extends Error {
  constructor(message, status, code) {
    super(message);
    this.status = status;
    this.code = code;
  }

  get passing() {
    return this.status === 0 || this.status === 429 || this.status >= 500;
  }
}

const under =
  (prefix) =>
  (parts, ...values) =>
    prefix + String.raw(parts, ...values.map(encodeURIComponent));

/** Template tags for the public API's paths and the internal ones. They escape what they interpolate. */
export const api = under("api/v1");
export const internal = under("_inspector");

export function present(fields) {
  return Object.entries(fields).filter(([, value]) => value != null && value !== "");
}

export async function request(path, { query = {}, headers = {}, ...options } = {}) {
  const pairs = present(query).flatMap(([name, value]) => [value].flat().map((one) => [name, one]));
  const search = new URLSearchParams(pairs).toString();
  const authorization = token.get() ? { Authorization: `Bearer ${token.get()}` } : {};
  let response;
  try {
    response = await fetch(search ? `${path}?${search}` : path, {
      ...options,
      headers: { ...headers, ...authorization },
    });
  } catch {
    throw new ApiError(UNREACHABLE, 0);
  }
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({}));
  const { detail = `The server answered ${response.status}.`, code } = problem;
  const error = new ApiError(detail, response.status, code);
  if (response.status === 401) dispatchEvent(new CustomEvent("signedout", { detail: error }));
  throw error;
}

/** Keeps the digits of an integer that a number would round, such as an id in a tool's arguments. */
function parse(text) {
  const exact = (_, value, { source }) =>
    typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(source) ? JSON.rawJSON(source) : value;
  return JSON.parse(text, JSON.rawJSON && /\d{16}/.test(text) ? exact : undefined);
}

export async function get(path, query, signal) {
  return parse(await (await request(path, { query, signal })).text());
}

export async function post(path, body = {}, headers = {}) {
  const options = { method: "POST", body: JSON.stringify(body) };
  return (await request(path, { ...options, headers: { "Content-Type": "application/json", ...headers } })).json();
}

export const randomId = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

/** A version 4 UUID. The browser's own is missing on plain HTTP. */
export function uuid() {
  const random = () => crypto.getRandomValues(new Uint8Array(1))[0];
  const digit = (kind) => (kind === "x" ? random() % 16 : 8 + (random() % 4)).toString(16);
  return "xxxxxxxx-xxxx-4xxx-yxxx-xxxxxxxxxxxx".replace(/[xy]/g, digit);
}

export function pause(ms) {
  return new Promise((resolve) => setTimeout(resolve, ms));
}

/** Tells the page that the server answers again, so that what failed meanwhile is retried or no longer blames it. */
export const announceReachable = () => dispatchEvent(new Event("reachable"));

/**
 * A stream of server-sent events, as lists of the `{ type, body }` that arrived together.
 * EventSource can't send a bearer token, so this reads the stream itself.
 */
export async function* frames(path, query, signal) {
  const response = await request(path, { query, signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  const read = () => reader.read().catch(() => Promise.reject(new ApiError(UNREACHABLE, 0)));
  let rest = "";
  try {
    for (let chunk; !(chunk = await read()).done;) {
      const blocks = (rest + chunk.value).split("\n\n");
      rest = blocks.pop();
      const found = blocks.filter((block) => !block.startsWith(":")).map(frameOf);
      if (found.length) yield found;
    }
  } finally {
    // A caller that stops reading would otherwise keep one of the browser's six connections.
    reader.cancel().catch(() => {});
  }
}

function frameOf(block) {
  // Not by a pattern's `.`, which stops at the line separators that JSON leaves unescaped.
  const lines = block.split("\n");
  const field = (name) => lines.find((line) => line.startsWith(`${name}: `))?.slice(name.length + 2);
  return { type: field("event"), body: parse(field("data") ?? "{}") };
}
