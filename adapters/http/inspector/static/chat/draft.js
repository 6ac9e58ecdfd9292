// A conversation's unsent messages: the one in the box, those on their way, and those that did not arrive.
import { randomId } from "../lib/api.js";
import { withData } from "./files.js";
import { mentionsIn } from "./mentions.js";

const PREFIX = "turnlog.draft ";
const IN_DOUBT = "The message may have arrived. Sending it again unchanged won't run it twice.";
const NO_FORK = "Not sent, since it was meant for a fork that did not open.";
const EMPTY = { text: "", picked: [], steps: [], files: [] };

/** Drafts outlive the box, so that a message is still sent, or given back, after the person has gone elsewhere. */
const drafts = new Map();

export const canBeSent = ({ text, files }) => Boolean(text.trim() || files.length);

/** `path` tells one draft from another. `start` is what a draft holds before anything is typed. */
export function draftAt(path, start) {
  const name = PREFIX + JSON.stringify(path);
  if (!drafts.has(name)) drafts.set(name, new Draft(name, start));
  return drafts.get(name);
}

/** A conversation's draft, or with a turn's id that of its edit. A new chat has no `stream`. */
export const pathOf = (me, stream, ...turn) => [me.tenantId, me.userId, stream, ...turn];

/** The edits that were begun in a conversation and neither sent nor cancelled, as `{ id, draft }`. */
export function keptEdits(path) {
  const start = `${PREFIX}${JSON.stringify(path).slice(0, -1)},`;
  return Object.keys(sessionStorage)
    .filter((name) => name.startsWith(start))
    .sort()
    .map((name) => JSON.parse(name.slice(PREFIX.length)))
    .map((found) => ({ id: found.at(-1), draft: draftAt(found) }))
    .filter(({ draft }) => canBeSent(draft.box));
}

export function forgetDrafts() {
  for (const draft of [...drafts.values()]) draft.forget();
  for (const name of Object.keys(sessionStorage)) if (name.startsWith(PREFIX)) sessionStorage.removeItem(name);
}

class Draft {
  /** On their way, in order. */
  queue = [];
  /** Not sent, and kept beside the box since that holds something else. */
  held = [];
  error = null;
  /** False while the browser has no room to keep it over a reload. */
  saved = true;
  onChange = null;
  /** While a fork is being made, the messages that wait for it. */
  forFork = null;
  /** The text that was typed for a fork that failed. */
  #meantForFork = null;
  #name;
  #drained;

  constructor(name, start) {
    this.#name = name;
    const { box = start, held = [], queue = [], error = null } = stored(name);
    this.box = { ...EMPTY, ...box };
    [this.held, this.error] = [held, error];
    if (queue.length) queue[0].tried.isRepeat = true;
    if (queue.length) this.#giveBack(queue, `The page was reloaded before the server answered. ${IN_DOUBT}`);
  }

  write(changes) {
    this.box = { ...this.box, ...changes };
    // What is typed into an emptied box is a new message, even in the words of one that may have arrived.
    if (!canBeSent(this.box) && "text" in changes) [this.box.tried, this.error] = [undefined, null];
    this.#changed();
  }

  complain(error) {
    this.error = error;
    this.#changed();
  }

  /** Empties the box at once, so that what is typed next is the next message. Resolves when none is on its way. */
  submit(model, address, send) {
    const { tried, ...content } = this.box;
    const print = printOf(content, model);
    // The same message sent again after a lost answer is still one turn.
    const attempt = tried?.print === print ? tried : { key: randomId(), print };
    [this.box, this.error] = [EMPTY, null];
    const message = { ...content, model, ...address, tried: attempt };
    if (!this.forFork) return this.#enqueue(message, send);
    this.forFork.push({ ...message, send });
    this.#changed();
  }

  /** What is typed until `request` gives a fork's `streamId` goes to that fork, whose path `pathTo` gives. */
  async follow(request, pathTo) {
    const waiting = (this.forFork = []);
    const before = this.box.text === this.#meantForFork ? "" : this.box.text;
    const wasTyped = () => this.forFork === waiting && (waiting.length > 0 || this.box.text !== before);
    try {
      const answer = await request();
      const { streamId: stream } = answer;
      const fork = draftAt(pathTo(stream));
      if (wasTyped()) this.handTo(fork);
      fork.held.push(...this.held.filter((it) => it.reason === NO_FORK).map((it) => ({ ...it, stream })));
      this.held = this.held.filter((it) => it.reason !== NO_FORK);
      for (const message of waiting) fork.#enqueue({ ...message, stream }, message.send);
      fork.#changed();
      this.#meantForFork = null;
      return answer;
    } catch (error) {
      if (waiting.length) this.#giveBack(waiting, NO_FORK, NO_FORK);
      if (wasTyped()) this.#meantForFork = this.box.text;
      throw error;
    } finally {
      if (this.forFork === waiting) this.forFork = null;
      this.#changed();
    }
  }

  /** Moves what the box holds to another draft's. */
  handTo(other) {
    other.putBack({ ...this.box, tried: undefined });
    [this.box, this.error] = [EMPTY, null];
    this.#changed();
  }

  retry(message, address, send) {
    this.discard(message);
    this.#enqueue({ ...message, ...address }, send);
  }

  discard(message) {
    this.held = this.held.filter((kept) => kept !== message);
    this.#changed();
  }

  /** Puts a held message before whatever the box holds. */
  putBack(message) {
    const both = (field) => [
      ...message[field],
      ...this.box[field].filter(({ id }) => !message[field].some((item) => item.id === id)),
    ];
    const text = [message.text, this.box.text].filter(Boolean).join("\n");
    this.box = { text, picked: both("picked"), steps: both("steps"), files: both("files"), tried: message.tried };
    this.discard(message);
  }

  /** For when a new chat gets its id. */
  moveTo(path) {
    this.forget();
    this.#name = PREFIX + JSON.stringify(path);
    drafts.set(this.#name, this);
    this.#changed();
  }

  forget() {
    drafts.delete(this.#name);
    sessionStorage.removeItem(this.#name);
    this.#name = null;
  }

  #enqueue(message, send) {
    this.queue.push({ ...message, send });
    this.#changed();
    if (this.queue.length === 1) this.#drained = this.#drain();
    return this.#drained;
  }

  /** One at a time, which keeps their order, and lets the first message of a new chat name it for the others. */
  async #drain() {
    while (this.queue.length && this.#name) {
      const { text, picked, steps, files, model, stream, visit, tried, send } = this.queue[0];
      try {
        const attachments = await Promise.all(files.map(withData));
        const mentions = mentionsIn(text, picked).map(({ type, id, displayName }) => ({ type, id, displayName }));
        const { key, isRepeat } = tried;
        const id = await send({ text, key, isRepeat, mentions, model, attachments, steps, stream });
        this.queue.shift();
        for (const next of [...this.queue, ...this.held]) if (next.visit === visit) next.stream ??= id;
      } catch (error) {
        const inDoubt = error.status === 0 || error.status >= 500;
        if (error.gone) this.queue[0].steps = steps.filter((step) => !error.gone.includes(step));
        tried.isRepeat ||= inDoubt;
        this.#giveBack(this.queue.splice(0), inDoubt ? `${error.message} ${IN_DOUBT}` : error.message);
      }
      this.#changed();
    }
  }

  /** Messages are never joined: a joined one would need a new key, and its first part may have arrived after all. */
  #giveBack(messages, reason, ofTheRest = "Not sent, since it was to follow another message.") {
    for (const message of messages) message.files = message.files.filter(({ refused }) => !refused);
    const [{ text, picked, steps, files, tried }] = messages;
    if (messages.length === 1 && !this.box.text && !this.box.files.length && !this.box.steps.length) {
      [this.box, this.error] = [{ text, picked, steps, files, tried }, reason];
    } else {
      const why = (place) => (place ? ofTheRest : reason);
      this.held = [...this.held, ...messages.map((message, place) => ({ ...message, reason: why(place) }))];
    }
  }

  #changed() {
    if (this.#name) this.saved = store(this.#name, this);
    this.onChange?.();
  }
}

function printOf({ text, picked, steps, files }, model) {
  const ids = (items) => items.map(({ id }) => id);
  return JSON.stringify([text, ids(mentionsIn(text, picked)), ids(steps), ids(files), model]);
}

function stored(name) {
  const text = sessionStorage.getItem(name);
  if (text === null) return {};
  try {
    if (typeof JSON.parse(text).box.text === "string") return JSON.parse(text);
  } catch {
    // An earlier release kept only the text.
  }
  return { box: { text } };
}

/** A file's bytes are left out, since one photo would fill the storage. */
function store(name, { box, held, queue: sending, forFork, error }) {
  const queue = [...sending, ...(forFork ?? [])];
  sessionStorage.removeItem(name);
  if (!(box.text || box.steps.length || box.files.length || held.length || queue.length)) return true;
  const withoutBytes = (field, value) => (field === "data" ? undefined : value);
  try {
    sessionStorage.setItem(name, JSON.stringify({ box, held, queue, error: box.tried && error }, withoutBytes));
    return true;
  } catch {
    return false;
  }
}
