// What is on screen is in the address's fragment, so a refresh or a copied link shows the same.
import { present, token } from "./api.js";
import { useEffect, useState } from "./view.js";

const read = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

export const href = (route) => `#${new URLSearchParams(present(route))}`;

export function go(route) {
  location.hash = href(route);
}

export const amended = (changes) => href({ ...read(), ...changes });

/** Changes part of the route, without a new entry in the browser's history. */
export function amend(changes) {
  location.replace(amended(changes));
}

/** Moves a link's token out of the address bar, and says whether there was one. */
export function takeToken() {
  const { token: given, ...rest } = read();
  if (!given) return false;
  token.set(given);
  history.replaceState(null, "", href(rest));
  return true;
}

export function useRoute() {
  const [route, setRoute] = useState(read);
  useEffect(() => {
    const changed = () => setRoute(read());
    changed();
    addEventListener("hashchange", changed);
    return () => removeEventListener("hashchange", changed);
  }, []);
  return route;
}
