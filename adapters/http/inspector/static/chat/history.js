// A conversation's turns: its last page at first, earlier ones on request, and the unfinished ones live.
import { api, follow, get, internal } from "../lib/api.js";
import { useLoad, useWindowEvent } from "../lib/hooks.js";
import { fromEvents, fromMessages, unfinished } from "../lib/turns.js";
import { useEffect, useState } from "../lib/view.js";

const TURNS_A_PAGE = 30;
const REDRAW_MS = 40;

export function useHistory(stream, otherUser) {
  const path = otherUser ? internal`/users/${otherUser}/streams/${stream}` : api`/streams/${stream}`;
  const [state, setState] = useState({ turns: [] });
  const page = (before, signal) => get(`${path}/messages`, { limit: TURNS_A_PAGE, before }, signal);
  const about = useLoad(async (signal) => {
    if (!stream) return {};
    const [found, last] = await Promise.all([get(path, {}, signal), page(null, signal)]);
    if (!signal.aborted) setState((old) => withLastPage(old, last));
    return found;
  }, []);
  useWindowEvent("focus", about.reload);
  return {
    ...state,
    about,
    async loadEarlier() {
      const { items, nextCursor } = await page(state.before);
      setState((old) =>
        old.before === state.before ? { turns: [...fromMessages(items), ...old.turns], before: nextCursor } : old,
      );
    },
    update(id, changes) {
      setState((old) => ({
        ...old,
        turns: old.turns.map((turn) => (turn.id === id ? { ...turn, ...changes } : turn)),
      }));
    },
  };
}

/** Keeps the earlier pages if they still join on, and what was followed live, which has notices and partial text. */
function withLastPage(old, { items, nextCursor }) {
  const followed = (turn) => old.turns.find((known) => known.key === turn.key && known.version);
  const last = fromMessages(items).map((turn) => ({ ...(followed(turn) ?? turn), rating: turn.rating }));
  const joint = old.turns.findIndex((turn) => turn.key === last[0]?.key);
  if (joint > 0) return { turns: [...old.turns.slice(0, joint), ...last], before: old.before };
  return { turns: last, before: nextCursor };
}

/** Draws nothing. While it is mounted, `onChange` gets the turn as its events arrive. */
export function Follower({ id, onChange, onEnd }) {
  useEffect(() => {
    const controller = new AbortController();
    const events = [];
    let timer;
    function redraw() {
      timer = null;
      const turn = fromEvents(id, events);
      onChange(id, turn);
      if (!unfinished(turn)) onEnd();
    }
    follow(id, {
      signal: controller.signal,
      onConnected: (connected) => onChange(id, { reconnecting: !connected }),
      onEvents(batch) {
        for (const event of batch) events.push(event);
        timer ??= setTimeout(redraw, REDRAW_MS);
      },
    }).catch((error) => onChange(id, { error: error.message, status: "unknown" }));
    return () => {
      controller.abort();
      clearTimeout(timer);
    };
  }, [id]);
  return null;
}
