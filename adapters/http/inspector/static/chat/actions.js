// What a person can do in a conversation.
import { api, post, randomId } from "../lib/api.js";
import { amend, currentRoute, go } from "../lib/route.js";
import { withSelection } from "../lib/turns.js";
import { useLayoutEffect, useRef, useState } from "../lib/view.js";
import { chosenModel } from "./composer.js";

const BEHIND = "This conversation has gone on elsewhere, so nothing was changed. Read what is new, and try again.";

export function useActions({ me, history, panelOpen, becomes, onChange }) {
  const [editing, setEditing] = useState(null);
  // An answer may come when the page has moved on, and a queued message is sent from an earlier drawing.
  const { current: now } = useRef({ keys: new Map() });
  Object.assign(now, { history, panelOpen });
  useLayoutEffect(() => () => (now.left = true), []);
  const lastKey = () => now.history.turns.at(-1)?.key;

  /** Runs a request, and shows the conversation and turn that it gives, unless the person has gone elsewhere since. */
  async function start(request) {
    const from = currentRoute();
    const { operationId, strategyId, streamId: stream = strategyId } = await request();
    onChange();
    const route = currentRoute();
    if (now.left || route.stream !== from.stream || route.page !== from.page || route.id) return stream;
    const turn = now.panelOpen ? operationId : null;
    if (stream !== route.stream) {
      if (!route.stream) becomes(stream);
      go({ user: me.userId, stream, turn, tab: route.tab, details: route.details, q: route.q });
    } else {
      now.history.expected = operationId;
      if (route.turn === from.turn || !route.turn) amend({ turn, v: null, message: null });
      if (!now.history.live) now.history.reconnect();
    }
    return stream;
  }

  /** The server refuses to drop a turn that came after `lastSeen`. */
  async function askAgain(path, body, headers) {
    try {
      return await post(path, body, headers);
    } catch (error) {
      if (error.code !== "UNSEEN_MESSAGES") throw error;
      await now.history.refresh();
      setEditing((old) => old && { ...old, lastSeen: lastKey() });
      throw Object.assign(error, { message: BEHIND });
    }
  }

  function send({ text, key, steps = [], stream = history.stream, editing: edited = editing, ...choices }) {
    const body = { ...choices, message: withSelection(text, stream, steps), streamId: stream };
    const headers = { "Idempotency-Key": key };
    if (!edited) return start(() => post(api`/chat`, body, headers));
    return start(() => askAgain(api`/operations/${edited.id}/edit`, { ...body, lastSeen: edited.lastSeen }, headers));
  }

  return {
    send,
    editing,
    edit: ({ id, question: text, mentions, attachments }) =>
      setEditing({ id, text, mentions, attachments, lastSeen: lastKey() }),
    cancelEdit: () => setEditing(null),
    inspect: (turn) => amend({ turn, v: null, message: null, details: null }),
    /** Shows another of the turns that have stood in one place. */
    showVersion: (turn) => amend({ turn, details: panelOpen ? null : 0 }),
    stop: (id) => post(api`/operations/${id}/cancel`),
    async rate(id, rating, comment = null) {
      await post(api`/operations/${id}/rating`, { rating, comment });
      await history.update(id, { rating, ratingComment: comment });
    },
    fork: (id) => start(() => post(api`/operations/${id}/fork`)),
    /** In place, the turn is the last that was seen, whatever has arrived since its button was drawn. */
    async regenerate(id, fork) {
      const body = { streamId: history.stream, fork, model: chosenModel(me), ...(!fork && { lastSeen: id }) };
      // The key is kept until an answer comes, so that trying again after a lost one makes no second fork.
      const asked = JSON.stringify([id, body]);
      if (!now.keys.has(asked)) now.keys.set(asked, randomId());
      await start(() => askAgain(api`/operations/${id}/regenerate`, body, { "Idempotency-Key": now.keys.get(asked) }));
      now.keys.delete(asked);
    },
  };
}
