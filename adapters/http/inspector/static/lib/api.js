// Requests to the server. Paths are relative, so the page works under a proxy's prefix.

const TOKEN = "turnlog.token";
const LONGEST_RETRY_MS = 5000;

export const token = {
  get: () => sessionStorage.getItem(TOKEN),
  set: (value) => sessionStorage.setItem(TOKEN, value),
  forget: () => sessionStorage.removeItem(TOKEN),
};

/** `status` is 0 when the server gave no answer. */
export class ApiError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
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
  const search = new URLSearchParams(present(query)).toString();
  const authorization = token.get() ? { Authorization: `Bearer ${token.get()}` } : {};
  let response;
  try {
    response = await fetch(search ? `${path}?${search}` : path, {
      ...options,
      headers: { ...headers, ...authorization },
    });
  } catch {
    throw new ApiError("The server can't be reached.", 0);
  }
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({}));
  const error = new ApiError(problem.detail ?? `The server answered ${response.status}.`, response.status);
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

export function pause(ms) {
  return new Promise((resolve) => setTimeout(resolve, ms));
}

/**
 * Hands a turn's public events to `onEvents` up to its end, and resumes after a broken connection.
 * EventSource can't send a bearer token, so this reads the stream itself.
 */
export async function follow(operationId, { signal, onEvents, onConnected }) {
  let lastEventId = 0;
  for (let wait = 250; !signal.aborted; wait = Math.min(wait * 2, LONGEST_RETRY_MS)) {
    try {
      const query = { format: "typed", lastEventId };
      const response = await request(api`/operations/${operationId}/subscribe`, { query, signal });
      onConnected(true);
      for await (const events of batches(response)) {
        wait = 250;
        lastEventId = events.at(-1).version;
        onEvents(events);
        if (events.at(-1).type === "message_end") return;
      }
    } catch (error) {
      if (error instanceof ApiError && !error.passing) throw error;
    }
    if (!signal.aborted) onConnected(false);
    await pause(wait);
  }
}

async function* batches(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk; !(chunk = await reader.read()).done;) {
    const frames = (rest + chunk.value).split("\n\n");
    rest = frames.pop();
    const events = frames.filter((frame) => !frame.startsWith(":")).map(eventOf);
    if (events.length) yield events;
  }
}

function eventOf(frame) {
  const field = (name) => frame.match(new RegExp(`^${name}: (.*)`, "m"))[1];
  return { type: field("event"), version: Number(field("id")), data: parse(field("data")).data };
}
