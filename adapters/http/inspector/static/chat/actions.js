// What a person can do in a conversation.
import { api, get, post, randomId, uuid } from "../lib/api.js";
import { amend, currentRoute, go } from "../lib/route.js";
import { withSelection } from "../lib/turns.js";
import { useLayoutEffect, useRef, useState } from "../lib/view.js";
import { draftAt, pathOf } from "./draft.js";
import { useModel } from "./models.js";
import { checkSteps } from "./steps.js";

const BEHIND = "This conversation has gone on elsewhere, so nothing was changed. Read what is new, and try again.";
const GONE = "That message is no longer in this conversation, so nothing was changed.";

export function useActions({ me, history, panelOpen, becomes, onChange }) {
  const [editing, setEditing] = useState(null);
  // An answer may come when the page has moved on, and a queued message is sent from an earlier drawing.
  const { current: now } = useRef({ keys: new Map(), seen: new Set() });
  const models = useModel(me, history);
  Object.assign(now, { history, panelOpen, models });
  useLayoutEffect(() => () => (now.left = true), []);
  const lastKey = () => now.history.turns.at(-1)?.key;

  function isGone(id) {
    const { about, turns, loaded } = now.history;
    const isKnown = loaded.before == null || now.seen.has(id);
    return Boolean(about) && isKnown && !turns.some((turn) => turn.id === id);
  }
  for (const { id } of history.turns) now.seen.add(id);

  /** Runs a request, and shows the conversation and turn that it gives, unless the person has gone elsewhere since. */
  async function start(request, model) {
    const from = currentRoute();
    const { operationId, strategyId, streamId: stream = strategyId } = await request();
    models.wasSent(model, stream, operationId);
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

  /** What is typed meanwhile is meant for the fork, and an edit that was begun here is not. */
  async function startFork(request, model) {
    const draft = draftAt(pathOf(me, history.stream));
    if (draft.forFork) throw new Error("Another fork is being made.");
    setEditing(null);
    await start(() => draft.follow(request, (stream) => pathOf(me, stream)), model);
  }

  /** The key is kept until an answer comes, so that trying again after a lost one does nothing twice. */
  async function withKey(what, makeKey, request) {
    const name = JSON.stringify(what);
    if (!now.keys.has(name)) now.keys.set(name, makeKey());
    const answer = await request(now.keys.get(name));
    now.keys.delete(name);
    return answer;
  }

  async function forkAs(id, streamId) {
    try {
      return await post(api`/operations/${id}/fork`, { newStreamId: streamId });
    } catch (error) {
      if (error.status !== 409) throw error;
      // Nobody else has this id, so a conversation with it is what an earlier try made.
      return get(api`/streams/${streamId}`).catch((other) => Promise.reject(other.passing ? other : error));
    }
  }

  /** The server refuses to drop a turn that came after `lastSeen`. */
  async function askAgain(id, how, body, key) {
    try {
      return await post(api`/operations/${id}/${how}`, body, { "Idempotency-Key": key });
    } catch (error) {
      if (![404, 409].includes(error.status)) throw error;
      await now.history.refresh();
      if (isGone(id)) throw Object.assign(error, { message: GONE });
      if (error.code !== "UNSEEN_MESSAGES") throw error;
      setEditing((old) => old && { ...old, lastSeen: lastKey() });
      throw Object.assign(error, { message: BEHIND });
    }
  }

  async function send({ text, key, isRepeat, steps, stream = history.stream, editing: edited, model, ...choices }) {
    if (now.history.deleted && stream === now.history.stream) throw new Error("The conversation was deleted.");
    const body = { ...choices, model, message: withSelection(text, stream, steps), streamId: stream };
    if (edited) {
      Object.assign(body, { model: model ?? now.models.insteadOf(edited.id), lastSeen: edited.lastSeen });
      return start(() => askAgain(edited.id, "edit", body, key), model);
    }
    return start(async () => {
      // A message that may have arrived may itself have deleted its steps.
      if (stream && steps.length && !isRepeat) await checkSteps(stream, steps);
      return post(api`/chat`, body, { "Idempotency-Key": key });
    }, model);
  }

  return {
    send,
    models,
    editing: editing && { ...editing, isGone: isGone(editing.id) },
    edit: ({ id, question: text, mentions, attachments }) =>
      setEditing({ id, text, mentions, attachments, lastSeen: lastKey() }),
    cancelEdit: () => setEditing(null),
    inspect: (turn) => amend({ turn, v: null, message: null, details: null }),
    /** Shows another of the turns that have stood in one place. */
    showVersion: (turn) => amend({ turn, details: panelOpen ? null : 0 }),
    stop: (id) => post(api`/operations/${id}/cancel`),
    /** In order, since a comment may be saved before its thumb's request is answered. */
    async rate(id, rating, comment = null) {
      const rated = Promise.resolve(now.rated).then(() => post(api`/operations/${id}/rating`, { rating, comment }));
      now.rated = rated.catch(() => {});
      await rated;
      await history.update(id, { rating, ratingComment: comment });
    },
    fork: (id) => startFork(() => withKey(id, uuid, (streamId) => forkAs(id, streamId))),
    /** In place, the turn is the last that was seen, whatever has arrived since its button was drawn. */
    regenerate(id, fork) {
      const model = models.picked ?? models.insteadOf(id);
      const body = { streamId: history.stream, fork, model, ...(!fork && { lastSeen: id }) };
      const request = () => withKey([id, body], randomId, (key) => askAgain(id, "regenerate", body, key));
      return (fork ? startFork : start)(request, models.picked);
    },
  };
}
