// The inspected turn's events, as they were logged.
import { get, internal, pause } from "../lib/api.js";
import { useEffect, useState } from "../lib/view.js";

const SHORTEST_POLL_MS = 250;
const LONGEST_POLL_MS = 2000;
const NOTHING = { events: [] };

/** It polls until the turn ends, because a subscription has no internal events and merges deltas. */
export function useEvents(id) {
  const [state, setState] = useState(NOTHING);
  useEffect(() => {
    if (!id) return;
    const controller = new AbortController();
    read(id, controller.signal, (found) => controller.signal.aborted || setState({ id, ...found }));
    return () => controller.abort();
  }, [id]);
  return id && state.id === id ? state : NOTHING;
}

async function read(id, signal, show) {
  let events = [];
  let after = 0;
  let wait = SHORTEST_POLL_MS;
  while (!signal.aborted) {
    try {
      const page = await get(internal`/turns/${id}/events`, { after }, signal);
      after = page.after;
      if (page.items.length) events = events.concat(page.items);
      show({ events });
      if (events.at(-1)?.type === "message_end") return;
      if (page.more) continue;
      wait = page.items.length ? SHORTEST_POLL_MS : Math.min(wait * 1.5, LONGEST_POLL_MS);
    } catch (error) {
      show({ events, error });
      if (error.passing === false) return;
      wait = LONGEST_POLL_MS;
    }
    await pause(wait);
  }
}
