// The loaded part of a conversation, and how a page of turns joins on to it.
// It is `{ turns, before, island }`: the last turns, the cursor of those before them, and perhaps an `island` of much
// older ones in the same shape, which an address has asked for. A page is `{ turns, before }`.

export const NOTHING = { turns: [], before: null, island: null };

export const allOf = ({ turns, island }) => (island ? [...island.turns, ...turns] : turns);

const placeOf = (turns, turn) => turns.findIndex(({ key }) => key === turn?.key);

/** Keeps the earlier pages if they still join on. */
export function withLastPage(old, page) {
  const joint = page.before == null ? -1 : placeOf(old.turns, page.turns[0]);
  if (joint < 0) return { ...page, island: null };
  return { ...old, turns: [...old.turns.slice(0, joint), ...page.turns] };
}

/** For the page that ends at the cursor `end`. */
export function withOlderPage(old, page, end) {
  if (old.before == null || page.before >= old.before) return old;
  const island = (old.island && joined(old.island, null, page)) ?? joined(page, end, old.island) ?? page;
  const whole = joined(island, end, old);
  return whole ? { ...whole, island: null } : { ...old, island };
}

/** Two runs as one, if the earlier, which ends at the cursor `end`, reaches the later. */
function joined(earlier, end, later) {
  if (!later) return null;
  const joint = end != null && end === later.before ? earlier.turns.length : placeOf(earlier.turns, later.turns[0]);
  return joint < 0 ? null : { turns: [...earlier.turns.slice(0, joint), ...later.turns], before: earlier.before };
}

/** `change` maps a list of turns to another. */
export function changed(old, change) {
  return { ...old, turns: change(old.turns), island: old.island && { ...old.island, turns: change(old.island.turns) } };
}
