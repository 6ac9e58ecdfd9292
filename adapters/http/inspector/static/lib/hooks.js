import { useEffect, useState } from "./view.js";

/**
 * Runs `load(signal)` whenever `inputs` change, and `every` so many milliseconds while the page is visible.
 * The last data stays until the next arrives, and an overtaken answer is dropped.
 */
export function useLoad(load, inputs, { delay = 0, every = 0 } = {}) {
  const [state, setState] = useState({});
  const [round, setRound] = useState(0);
  useEffect(() => {
    const controller = new AbortController();
    let timer = setTimeout(run, delay);
    async function run() {
      if (!(every && document.hidden)) {
        const found = await load(controller.signal).then(
          (data) => ({ data, error: null }),
          (error) => ({ error }),
        );
        if (controller.signal.aborted) return;
        setState((old) => ({ ...old, ...found }));
      }
      if (every) timer = setTimeout(run, every);
    }
    return () => {
      controller.abort();
      clearTimeout(timer);
    };
  }, [...inputs, round]);
  return { ...state, reload: () => setRound((count) => count + 1) };
}

/** For what a person sets off: `run(work)` notes that it is under way, and keeps its error. */
export function useAction() {
  const [state, setState] = useState({ busy: false });
  async function run(work) {
    setState({ busy: true });
    try {
      await work();
      setState({ busy: false });
    } catch (error) {
      setState({ busy: false, error });
    }
  }
  return { ...state, run };
}

export function useWindowEvent(name, listener) {
  useEffect(() => {
    addEventListener(name, listener);
    return () => removeEventListener(name, listener);
  }, [name, listener]);
}
