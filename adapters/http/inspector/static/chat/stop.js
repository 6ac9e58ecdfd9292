// The Stop below the transcript.
import { once } from "../lib/hooks.js";
import { splitSelection } from "../lib/turns.js";
import { html, useEffect, useState } from "../lib/view.js";

const LONGEST_NAME = 80;

/** It says which turn it stops, unless that is the inspected one, or the last and on screen. */
export function Stop({ turn, isLast, isInspected, onStop }) {
  const [inSight, setInSight] = useState(true);
  useEffect(() => {
    const element = document.querySelector(`.transcript [data-key="${CSS.escape(turn.key)}"]`);
    if (!element) return setInSight(false);
    const observer = new IntersectionObserver((seen) => setInSight(seen.at(-1).isIntersecting));
    observer.observe(element);
    return () => observer.disconnect();
  });
  const asked = splitSelection(turn.question ?? "").text.slice(0, LONGEST_NAME);
  const named = asked ? `Stop “${asked}”` : "Stop the unfinished turn";
  const label = isInspected || (isLast && inSight) ? "Stop" : named;
  return html`<button type="button" class="stop" title=${label} onClick=${once(onStop)}>
    <span class="clip">${label}</span>
  </button>`;
}
