import { announceReachable } from "./api.js";
import { useEffect, useLayoutEffect, useMemo, useRef, useState } from "./view.js";

const RETRY_MS = 4000;
const NO_ANSWER = "The server was away when you tried this. It is back, so try again.";

/**
 * Runs `load(signal)` whenever `inputs` change, and `every` so many milliseconds while the page is visible.
 * Data of other inputs is not given, since it would stand under the wrong label, unless the caller asks to `keep` it.
 * A poll or a reload keeps the last data until the next arrives, and an overtaken answer is dropped.
 * While the server can't be reached, it tries again by itself.
 */
export function useLoad(load, inputs, { delay = 0, every = 0, keep = false } = {}) {
  const asked = useMemo(() => ({}), inputs);
  const [state, setState] = useState({});
  const [round, setRound] = useState(0);
  useEffect(() => {
    const controller = new AbortController();
    const { signal } = controller;
    let timer = setTimeout(run, delay);
    let unreached = false;
    async function run() {
      const found = await load(signal).then(
        (data) => ({ data, error: null }),
        (error) => ({ error }),
      );
      if (signal.aborted) return;
      setState((old) => ({ data: keep || old.asked === asked ? old.data : undefined, ...found, asked }));
      if (unreached && !found.error) announceReachable();
      unreached = found.error?.status === 0;
      if (every || unreached) timer = setTimeout(poll, every || RETRY_MS);
    }
    const poll = () => (document.hidden ? addEventListener("visibilitychange", poll, { once: true, signal }) : run());
    return () => {
      controller.abort();
      clearTimeout(timer);
    };
  }, [asked, round]);
  const { data, error } = state.asked === asked ? state : { data: keep ? state.data : undefined };
  return { data, error, reload: () => setRound((count) => count + 1) };
}

/** For what a person sets off: `run(work)` notes that it is under way and keeps its error. It runs one at a time. */
export function useAction() {
  const [state, setState] = useState({ busy: false });
  // A second click may come before the button has been drawn as disabled.
  const underWay = useRef(false);
  useWindowEvent("reachable", () => state.error?.status === 0 && setState({ ...state, error: new Error(NO_ANSWER) }));
  async function run(work) {
    if (underWay.current) return;
    underWay.current = true;
    setState({ busy: true });
    try {
      await work();
      setState({ busy: false });
    } catch (error) {
      setState({ busy: false, error });
    } finally {
      underWay.current = false;
    }
  }
  return { ...state, run, clear: () => setState((old) => (old.error ? { busy: old.busy } : old)) };
}

/** A click handler that ignores the second click of a double-click, which may land on what took the first's place. */
export const once = (handler) => (event) => (event?.detail > 1 ? event.preventDefault() : handler(event));

export function useWindowEvent(name, listener) {
  const latest = useRef();
  latest.current = listener;
  useLayoutEffect(() => {
    const heard = (event) => latest.current(event);
    addEventListener(name, heard);
    return () => removeEventListener(name, heard);
  }, [name]);
}

export function useVisible() {
  const [visible, setVisible] = useState(!document.hidden);
  useWindowEvent("visibilitychange", () => setVisible(!document.hidden));
  return visible;
}
