// The inspected turn's events, as they were logged.
import { get, internal, pause } from "../lib/api.js";
import { useEffect, useState } from "../lib/view.js";

const SHORTEST_POLL_MS = 250;
const LONGEST_POLL_MS = 1000;
const RETRY_MS = 2000;
const NOTHING = { events: [], marks: [] };

/**
 * It polls until the turn ends, because a subscription has no internal events and merges deltas.
 * Beside `events` it gives what the waterfall needs: `marks`, `answers`, `progress` and the server's `nowMs`.
 */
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

const shown = (signal) =>
  new Promise((resolve) => addEventListener("visibilitychange", resolve, { once: true, signal }));

async function read(id, signal, show) {
  let log = NOTHING;
  let after = 0;
  let wait = SHORTEST_POLL_MS;
  while (!signal.aborted) {
    try {
      const { items, marks, more, ...page } = await get(internal`/turns/${id}/events`, { after }, signal);
      after = page.after;
      const events = items.length ? log.events.concat(items) : log.events;
      log = { ...log, ...page, events, marks: log.marks.concat(marks) };
      show(log);
      if (more) continue;
      if (events.at(-1)?.type === "message_end") return;
      wait = items.length ? SHORTEST_POLL_MS : Math.min(wait * 1.5, LONGEST_POLL_MS);
    } catch (error) {
      // What it was doing a while ago must not pass for what it does now.
      show({ ...log, progress: null, error });
      if (error.passing === false) return;
      wait = RETRY_MS;
    }
    await pause(wait);
    if (document.hidden) await shown(signal);
  }
}
