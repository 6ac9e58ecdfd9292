// Finding the turn or the message that the address names, wherever in the conversation's past it is.
import { useLoad } from "../lib/hooks.js";
import { amend, currentRoute } from "../lib/route.js";
import { fromEvents, fromMessages } from "../lib/turns.js";
import { eventsOf } from "./history.js";

/**
 * For an id that is not among the loaded turns, it loads the page that has it, or goes to the conversation that does.
 * Its `data` is a place of `/locate`, whose `branch` holds turns.
 */
export function usePlace(history, user, wanted) {
  const has = (key) => history.turns.some((turn) => turn.key === key);
  // An address with no user, or the wrong one, still leads to its turn.
  const settled = Boolean(history.about) || history.error?.passing === false;
  const missing = wanted && settled && !has(wanted) ? wanted : null;
  async function load(signal) {
    if (!missing) return null;
    const [place] = await history.locate(missing, signal);
    if (!place.entry) throw new Error(`${missing} is a conversation, and not a turn or a message.`);
    if (place.stream !== history.stream || place.user !== user) {
      const successor = history.turns.findIndex((turn) => turn.earlierIds.includes(place.entry));
      if (successor < 0) return moveTo(place, signal);
      // A fork shares the turn that replaced it, so that is its place here.
      const anchor = history.turns[successor - 1]?.key ?? null;
      Object.assign(place, { standing: "replaced", anchor, branch: [{ operationId: place.entry }], leftOut: 0 });
    } else {
      const isLoaded = () => (place.anchor ? has(place.anchor) : history.loaded.before == null);
      if (!isLoaded() && place.before != null) await history.loadBefore(place.before, signal);
      if (!isLoaded()) await history.refresh(signal);
    }
    const turnOf = async (member) =>
      member.messageId
        ? fromMessages([member])[0]
        : fromEvents(member.operationId, await eventsOf(member.operationId, signal));
    return { ...place, branch: place.branch && (await Promise.all(place.branch.map(turnOf))) };
  }
  // An edit may take away what the place was reckoned from.
  const found = useLoad(load, [history, missing, missing && history.loaded.turns.at(-1)?.earlierIds.at(-1)], {
    keep: true,
  });
  const place = missing && [found.data?.turn, found.data?.message].includes(missing) ? found.data : null;
  return { ...found, data: found.error ? null : place, pending: Boolean(missing) && !place && !found.error };
}

function moveTo({ user, stream }, signal) {
  if (!signal.aborted && currentRoute().stream) amend({ user, stream });
  return null;
}

/** The turns to draw. A branch that left the conversation stands where it stood, without what took its place. */
export function around(turns, place) {
  if (!place?.branch) return turns;
  const end = turns.findIndex(({ key }) => key === place.anchor) + 1;
  const versions = versionsAt(turns[end]);
  const branch = place.branch.map((turn) => ({
    ...turn,
    aside: true,
    versions: versions.includes(turn.id) && versions,
  }));
  return [...turns.slice(0, end), ...branch];
}

/** The turns that have stood in a turn's place, oldest first. */
export const versionsAt = (turn) => (turn?.earlierIds.length ? [...turn.earlierIds, turn.id] : []);
