// What is on screen is in the address's fragment, so a refresh or a copied link shows the same.
import { present, token } from "./api.js";
import { useLayoutEffect, useState } from "./view.js";

// Browsers ignore or refuse a page that changes its address too often, as a dragged slider would.
const FREE_WRITES = 30;
const WRITES_WINDOW_MS = 10_000;
const SLOW_WRITE_MS = 250;
const WITHIN_A_TURN = { v: null, attempt: null, message: null };

const listeners = new Set();
const notify = () => listeners.forEach((listener) => listener());
let writes = [];
let unwritten = null;

/** The route at this moment, which may be ahead of the one that was last drawn. */
export function currentRoute() {
  const fragment = unwritten?.over === location.hash ? unwritten.fragment : location.hash;
  return Object.fromEntries(new URLSearchParams(fragment.slice(1)));
}

export const href = (route) => `#${new URLSearchParams(present(route))}`;

export function go(route) {
  write();
  if (href(route) !== (location.hash || "#")) history.pushState(null, "", href(route));
  notify();
}

/** Another turn starts afresh: the slider and the attempt were the last one's. */
export function amended(changes) {
  const route = currentRoute();
  const leavesTurn = "turn" in changes && (changes.turn ?? null) !== (route.turn ?? null);
  return href({ ...route, ...(leavesTurn && WITHIN_A_TURN), ...changes });
}

/** Changes part of the route, without a new entry in the browser's history. */
export const amend = (changes) => replace(amended(changes));

/** Goes to another address, without a new entry in the browser's history. */
export const redirect = (route) => replace(href(route));

function replace(fragment) {
  if (fragment === href(currentRoute())) return;
  writes = writes.filter((time) => time > performance.now() - WRITES_WINDOW_MS);
  const timer = unwritten?.timer ?? setTimeout(write, SLOW_WRITE_MS);
  unwritten = { fragment, over: location.hash, timer };
  if (writes.length < FREE_WRITES) write();
  notify();
}

function write() {
  if (!unwritten) return;
  const { fragment, over, timer } = unwritten;
  clearTimeout(timer);
  unwritten = null;
  if (over !== location.hash) return; // A link was followed meanwhile.
  writes.push(performance.now());
  history.replaceState(null, "", fragment);
}

/** Moves a link's token out of the address bar, and says whether there was one. */
export function takeToken() {
  const { token: given, ...rest } = currentRoute();
  if (!given) return false;
  token.set(given);
  redirect(rest);
  return true;
}

export function useRoute() {
  const [route, setRoute] = useState(currentRoute);
  useLayoutEffect(() => {
    const changed = () => setRoute((old) => (href(old) === href(currentRoute()) ? old : currentRoute()));
    changed();
    listeners.add(changed);
    addEventListener("hashchange", changed);
    return () => {
      listeners.delete(changed);
      removeEventListener("hashchange", changed);
    };
  }, []);
  return route;
}
