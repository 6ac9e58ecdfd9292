// A page of turns whose rows stay in their places. A poll changes what they say, and only counts the new turns.
import { get, internal } from "../lib/api.js";
import { useLoad } from "../lib/hooks.js";
import { useMemo, useState } from "../lib/view.js";
import { POLL_MS } from "./section.js";

const RESTS_A_QUERY = 10;

export const isUnfinished = (row) => !row.endedAt && !row.isDeleted;

/** Gives what `useLoad` does. `restart` asks afresh, and `admit` shows the turns that `data.news` counts. */
export function useHeldPage(query) {
  const [round, setRound] = useState(0);
  const page = useMemo(() => new HeldPage(query), [JSON.stringify(query), round]);
  const [, redraw] = useState();
  const loaded = useLoad((signal) => page.poll(signal), [page], { every: POLL_MS });
  return {
    ...loaded,
    restart: () => setRound((count) => count + 1),
    admit: () => (page.admit(), redraw({})),
  };
}

class HeldPage {
  rows = [];
  askAt = 0;

  constructor(query) {
    this.query = query;
  }

  async poll(signal) {
    const found = Date.now() >= this.askAt ? await this.ask(signal) : [];
    if (this.failure) throw this.failure;
    const fresh = new Map(found.map((row) => [row.operationId, row]));
    // A turn that has ended may no longer pass the filters, and its row must still say so.
    const missed = this.rows.filter((row) => isUnfinished(row) && !fresh.has(row.operationId));
    if (missed.length) {
      const turns = missed.map((row) => row.operationId).join();
      const again = await get(internal`/rows`, { turns, tool: this.query.tool }, signal);
      for (const old of missed) {
        const row = again.find(({ operationId }) => operationId === old.operationId);
        const { operationId, userId, streamId, createdAt } = old;
        const deleted = { operationId, userId, streamId, createdAt, status: "deleted", isDeleted: true };
        fresh.set(operationId, row ? { ...row, excerpt: old.excerpt } : deleted);
      }
    }
    const updated = (rows) => rows.map((row) => fresh.get(row.operationId) ?? row);
    this.rows = updated(this.rows);
    this.latest.items = updated(this.latest.items);
    if (!this.rows.length) this.admit();
    return this;
  }

  /** A search for text runs once, and so does a query that is refused. Any other rests for longer the slower it is. */
  async ask(signal) {
    const began = Date.now();
    try {
      this.latest = await get(internal`/turns`, this.query, signal);
      this.failure = null;
    } catch (error) {
      if (signal.aborted) throw error;
      this.failure = error;
    }
    const isLast = this.query.text || this.failure?.passing === false;
    this.askAt = isLast ? Infinity : began + RESTS_A_QUERY * (Date.now() - began);
    return this.failure ? [] : this.latest.items;
  }

  admit() {
    this.rows = this.latest.items;
    this.nextCursor = this.latest.nextCursor;
  }

  /** Those that have only moved up from the next page are not new. */
  get news() {
    const shown = new Set(this.rows.map((row) => row.operationId));
    const oldest = this.nextCursor == null ? -Infinity : new Date(this.rows.at(-1).createdAt);
    const found = this.latest.items.filter((row) => !shown.has(row.operationId) && new Date(row.createdAt) >= oldest);
    return { count: found.length, orMore: found.length === this.latest.items.length && this.latest.nextCursor != null };
  }
}
