// What the address says of a conversation, and keeping it true to what is on screen.
import { useWindowEvent } from "../lib/hooks.js";
import { amend, currentRoute, href } from "../lib/route.js";
import { unfinished } from "../lib/turns.js";
import { useLayoutEffect, useRef, useState } from "../lib/view.js";

/** Whether the panel fits beside the chat, as in chat.css. */
export const hasRoomForDetails = () => matchMedia("(min-width: 1100px)").matches;

export function useAddress(route, user, history) {
  const [wide] = useState(hasRoomForDetails);
  const panelOpen = route.details ? route.details !== "0" : Boolean(route.turn) || wide;
  const { turns } = history;
  const latest = (turns.find(unfinished) ?? turns.findLast((turn) => turn.id))?.id;
  const version = (panelOpen && route.turn && /^[1-9]\d*$/.test(route.v) && Number(route.v)) || null;

  // A turn that is replaced while it is on screen gives way to the new one, unless its past is being looked at.
  const seen = useRef();
  const isShown = turns.some((turn) => turn.id === route.turn);
  const wasReplaced = Boolean(route.turn) && seen.current === route.turn && !isShown && !version;
  seen.current = isShown ? route.turn : null;

  // A turn that only the page itself has put in the address is no reason to scroll.
  const filledIn = useRef();
  if (route.turn && route.turn !== filledIn.current) filledIn.current = null;

  useLayoutEffect(() => {
    if (!route.stream || href(currentRoute()) !== href(route)) return;
    if (history.deleted) return amend({ turn: null, message: null });
    if (wasReplaced) return amend({ turn: panelOpen ? latest : null });
    if (route.turn || !panelOpen || !latest) return amend({ user, v: version });
    filledIn.current = latest;
    amend({ user, turn: latest, message: route.message, attempt: route.attempt });
  });

  const rewind = (to, changes) => amend({ v: to, ...changes });
  useWindowEvent("keydown", (event) => event.key === "Escape" && version && rewind(null));
  return {
    panelOpen,
    latest,
    filledIn: filledIn.current,
    inspected: route.turn ?? (panelOpen ? latest : undefined),
    version,
    rewind,
    togglePanel: () => amend({ details: panelOpen ? 0 : wide || route.turn ? null : 1, v: null }),
    backToNow: () => amend({ turn: panelOpen ? latest : null, message: null }),
  };
}
