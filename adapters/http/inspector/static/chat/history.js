// A conversation's turns: its last page at first, others on request, and whatever happens in it from then on.
import { announceReachable, api, ApiError, frames, get, internal, pause } from "../lib/api.js";
import { useVisible, useWindowEvent } from "../lib/hooks.js";
import { fromEvents, fromMessages, unfinished } from "../lib/turns.js";
import { useLayoutEffect, useMemo, useState } from "../lib/view.js";
import { allOf, changed, NOTHING, withLastPage, withOlderPage } from "./pages.js";

const TURNS_A_PAGE = 30;
const REDRAW_MS = 40;
const FIRST_RETRY_MS = 250;
const LONGEST_RETRY_MS = 5000;
const LONGEST_WAIT_FOR_THE_STREAM_MS = 2000;
// What these leave of the conversation is read again, rather than worked out a second time here.
const RESHAPING = ["message_remembered", "entry_forgotten", "history_cleared", "conversation_renamed"];
const LISTED = [...RESHAPING, "user_message", "message_end"];

/** A visible page holds one connection, and a hidden one none, since a browser has only six for a server. */
export function useHistory(stream, otherUser, onChange) {
  const [, redraw] = useState();
  const history = useMemo(() => new History(stream, otherUser), [stream, otherUser]);
  const visible = useVisible();
  const [round, setRound] = useState(0);
  Object.assign(history, { onChange, onRedraw: () => redraw({}), reconnect: () => setRound((count) => count + 1) });
  useLayoutEffect(() => {
    if (!stream) return;
    const controller = new AbortController();
    if (visible) history.follow(controller.signal);
    else if (!history.about) history.refresh(controller.signal);
    return () => controller.abort();
  }, [history, visible, round]);
  // A rating is the one change that the stream does not carry.
  useWindowEvent("focus", () => stream && history.catchUp());
  return history;
}

/** All that is known of a turn, as far as the log has it now. */
export async function eventsOf(id, signal, known = []) {
  let events = known;
  for (let page = { more: true, after: known.at(-1)?.version }; page.more;) {
    page = await get(internal`/turns/${id}/events`, { after: page.after }, signal);
    events = events.concat(page.items);
  }
  return events;
}

class History {
  loaded = NOTHING;
  /** The conversation's own fields, once it is loaded. */
  about = null;
  /** Why the messages could not be loaded, and why the stream is not open. */
  error = null;
  broken = null;
  deleted = false;
  live = false;
  /** The turn that this page started last, which may still be on its way. */
  expected = null;
  /** The events of the turns that were seen unfinished, from the first on and with none missing. */
  #logs = new Map();
  #work = Promise.resolve();
  #timer = null;

  constructor(stream, userId) {
    Object.assign(this, { stream, userId, path: api`/streams/${stream}` });
  }

  get turns() {
    return allOf(this.loaded);
  }

  /** It opens the stream before it loads the messages, so nothing falls between them. So does each reconnection. */
  async follow(signal) {
    const query = { format: "typed", lastEventId: "now", userId: this.userId };
    for (let wait = FIRST_RETRY_MS; !signal.aborted; wait = Math.min(wait * 2, LONGEST_RETRY_MS)) {
      // A proxy may hold the stream back, or other windows all the connections.
      const impatient = setTimeout(() => this.refresh(signal), LONGEST_WAIT_FOR_THE_STREAM_MS);
      let failure = new ApiError("The connection ended.", 0);
      let wasLive = false;
      try {
        for await (const batch of frames(`${this.path}/follow`, query, signal)) {
          clearTimeout(impatient);
          if (batch.some(({ type }) => type === "conversation_deleted")) return this.#gone();
          await this.#inTurn(() => this.#take(batch, signal));
          [wasLive, wait] = [true, FIRST_RETRY_MS];
        }
      } catch (error) {
        failure = error;
      } finally {
        clearTimeout(impatient);
        this.live = false;
      }
      if (signal.aborted) return;
      if (failure.passing === false) return this.#failed(failure);
      // A proxy ends even a sound connection now and then, so only a failure to open the next is told.
      if (!wasLive) {
        this.broken = failure;
        this.onRedraw();
        if (failure.status || !this.about) await this.refresh(signal);
      }
      await pause(wait);
    }
  }

  /** Reads the last page again. */
  refresh(signal) {
    return this.#inTurn(() => this.#loadLast(signal)).catch((error) => signal?.aborted || this.#failed(error));
  }

  /** For when the page may be behind. */
  catchUp() {
    return this.live ? this.refresh() : this.reconnect();
  }

  /** Loads the page that ends at a cursor. */
  loadBefore(cursor, signal) {
    return this.#inTurn(async () => {
      const page = await this.#page(cursor, signal);
      this.loaded = withOlderPage(this.loaded, page, cursor);
      this.onRedraw();
    });
  }

  loadEarlier() {
    return this.loadBefore((this.loaded.island ?? this.loaded).before);
  }

  /** Loads what follows the island. */
  async loadLater() {
    const [{ before }] = await this.locate(this.loaded.island.turns.at(-1).key);
    return this.loadBefore(before ?? this.loaded.before);
  }

  locate(id, signal) {
    return get(internal`/locate`, { id, stream: this.stream, user: this.userId }, signal);
  }

  /** In turn with the loads, or one that began earlier would undo it. */
  update(id, changes) {
    return this.#inTurn(() => {
      this.loaded = changed(this.loaded, (turns) => turns.map((it) => (it.id === id ? { ...it, ...changes } : it)));
      this.onRedraw();
    });
  }

  /** One thing at a time: a change that arrives during a load is applied to what that load gives. */
  #inTurn(work) {
    const done = this.#work.then(work);
    this.#work = done.catch(() => {});
    return done;
  }

  async #take(batch, signal) {
    signal.throwIfAborted();
    const has = (types) => batch.some(({ type }) => types.includes(type));
    if (has(["following", ...RESHAPING]) || (has(["user_message"]) && !this.about.title)) await this.#loadLast(signal);
    if (this.broken?.status === 0) announceReachable();
    if (has(LISTED) || this.broken) this.onChange();
    Object.assign(this, { live: true, broken: null });

    const moved = new Set();
    const forgotten = batch.filter(({ type }) => type === "entry_forgotten").map(({ body }) => body.data.entry);
    for (const { type, body } of batch) {
      const { operation_id: id, version, data } = body;
      if (type === "user_message" && !forgotten.includes(id) && !this.turns.some((turn) => turn.id === id)) {
        this.#logs.set(id, []);
        this.loaded = { ...this.loaded, turns: [...this.loaded.turns, fromEvents(id, [])] };
      }
      const log = this.#logs.get(id);
      if (!log || version <= log.at(-1)?.version) continue;
      log.push({ type, version, data, at: Date.now() });
      moved.add(id);
    }
    this.loaded = changed(this.loaded, (turns) => turns.map((it) => (moved.has(it.id) ? this.#logged(it) : it)));
    this.#timer ??= setTimeout(() => ((this.#timer = null), this.onRedraw()), REDRAW_MS);
  }

  async #loadLast(signal) {
    const [about, page] = await Promise.all([
      get(this.path, { userId: this.userId }, signal),
      this.#page(null, signal),
    ]);
    const joined = withLastPage(this.loaded, page);
    const stale = allOf(joined).filter((turn) => unfinished(turn) && !page.turns.includes(turn));
    await this.#readLogs(stale, signal);
    this.loaded = changed(joined, (turns) => turns.map((it) => (stale.includes(it) ? this.#logged(it) : it)));
    Object.assign(this, { about, error: null, deleted: false });
    this.onRedraw();
  }

  async #page(before, signal) {
    const { userId } = this;
    const { items, nextCursor } = await get(`${this.path}/messages`, { limit: TURNS_A_PAGE, before, userId }, signal);
    const turns = fromMessages(items);
    const followed = turns.filter((turn) => unfinished(turn) || this.#logs.has(turn.id));
    const mixed = turns.filter((turn) => turn.id && turn.answer && turn.calls.length && !followed.includes(turn));
    const [said] = await Promise.all([
      mixed.length ? get(internal`/said-before-calls`, { turn: mixed.map(({ id }) => id), userId }, signal) : {},
      this.#readLogs(followed, signal),
    ]);
    for (const turn of turns) {
      // An imported message is one reply, whose text comes before its calls.
      const texts = turn.id ? Object.entries(said[turn.id] ?? {}) : [[turn.calls[0]?.id, [turn.answer]]];
      turn.saidBefore = new Map(texts);
    }
    return { turns: turns.map((turn) => (followed.includes(turn) ? this.#logged(turn) : turn)), before: nextCursor };
  }

  async #readLogs(turns, signal) {
    const open = turns.filter(({ id }) => this.#logs.get(id)?.at(-1)?.type !== "message_end");
    const logs = await Promise.all(open.map(({ id }) => eventsOf(id, signal, this.#logs.get(id))));
    open.forEach(({ id }, index) => this.#logs.set(id, logs[index]));
  }

  /** A turn as its events have it, with what only its stored messages say. */
  #logged({ id, rating, ratingComment, earlierIds }) {
    return { ...fromEvents(id, this.#logs.get(id)), rating, ratingComment, earlierIds };
  }

  #failed(error) {
    if (error.status === 404 && (this.about || this.deleted)) return this.#gone();
    Object.assign(this, { error, broken: error.passing ? this.broken : null });
    this.onRedraw();
  }

  #gone() {
    return this.#inTurn(() => {
      Object.assign(this, { loaded: NOTHING, about: null, error: null, broken: null, deleted: true });
      this.#logs.clear();
      this.onRedraw();
      this.onChange();
    });
  }
}
