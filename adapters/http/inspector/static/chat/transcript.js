// The scrolling list of turns.
import { count } from "../lib/format.js";
import { useAction } from "../lib/hooks.js";
import { html, useLayoutEffect, useRef } from "../lib/view.js";
import { Problem } from "../lib/widgets.js";

const NEAR_THE_END_PX = 60;
const MARGIN_PX = 16;

/** `wanted` is the key that the address names, `sent` that of the person's own newest turn. */
export function Transcript({ history, turns, drawTurn, wanted, sent, leftOut, instead }) {
  const { frame, scrolled, keepPlace } = useScrolling(wanted, sent, Boolean(instead));
  const paging = useAction();
  const { island, before } = history.loaded;
  const more = (key, label, load) =>
    html`<button key=${key} class="earlier" disabled=${paging.busy} onClick=${() => (keepPlace(), paging.run(load))}>
      ${label}
    </button>`;
  const rows = turns.flatMap((turn, index) => [
    ...(island && turn.key === history.loaded.turns[0]?.key
      ? [more("later", "Later turns", () => history.loadLater())]
      : []),
    ...(leftOut && turn.aside && !turns[index - 1]?.aside
      ? [html`<p key="left out" class="earlier muted">${count(leftOut, "more message")} stood here</p>`]
      : []),
    drawTurn(turn),
  ]);
  const hasEarlier = (island ? island.before : before) != null && !turns[0]?.aside;
  return html`<div class="transcript" ref=${frame} onScroll=${scrolled} tabindex="0"
      role="region" aria-label="Messages">
      <div class="turns">
        ${instead || [...(hasEarlier ? [more("earlier", "Earlier turns", () => history.loadEarlier())] : []), ...rows]}
      </div>
    </div>
    <${Problem} error=${paging.error} />`;
}

/** Goes to what the address names. At the end it stays there while an answer grows, unless the reader scrolls away. */
function useScrolling(wanted, sent, isBlank) {
  const frame = useRef();
  const { current: state } = useRef({ atEnd: true, top: 0 });
  // Taken before the page changes: what the reader sees stays where it is when turns above it come, go or grow.
  const seen = frame.current && !state.atEnd ? firstInSight(frame.current) : null;
  const height = frame.current?.firstElementChild.offsetHeight;

  useLayoutEffect(() => {
    const element = frame.current;
    const list = element.firstElementChild;
    if (isBlank) return void (state.reached = null);
    if (seen?.turn.isConnected) element.scrollTop += topOf(seen.turn, element) - seen.top;
    const isOwnNews = sent !== state.sent;
    const isDeciding = !isOwnNews && isBeingDecided(element);
    list.style.minHeight = isDeciding ? `${height}px` : "";
    if (isOwnNews) Object.assign(state, { sent, atEnd: true });

    const target = wanted && wanted !== state.reached && element.querySelector(`[data-key="${CSS.escape(wanted)}"]`);
    if (target) {
      const top = topOf(target, element);
      const isInSight = state.reached && top < element.clientHeight && top + target.offsetHeight > 0;
      if (target === list.lastElementChild) state.atEnd ||= !isInSight;
      else if (wanted !== sent) {
        state.atEnd = false;
        if (!isInSight) element.scrollTop += top - MARGIN_PX;
      }
    }
    if (target || !wanted) state.reached = wanted ?? true;
    if (state.atEnd && !isDeciding) element.scrollTop = element.scrollHeight;
    state.top = element.scrollTop;
  });

  // The message box and the panel take their room from the list, and a turn may grow without the list being drawn.
  useLayoutEffect(() => {
    const element = frame.current;
    const observer = new ResizeObserver(() => {
      if (state.atEnd && !isBeingDecided(element) && !element.querySelector("summary:hover, summary:focus")) {
        element.scrollTop = element.scrollHeight;
        state.top = element.scrollTop;
      }
    });
    for (const observed of [element, element.firstElementChild]) observer.observe(observed);
    return () => observer.disconnect();
  }, []);

  function scrolled({ currentTarget: { scrollHeight, scrollTop, clientHeight } }) {
    if (scrollTop === state.top) return;
    const rest = scrollHeight - scrollTop - clientHeight;
    // The least move upwards lets go, or a fast answer would keep pulling the reader back.
    state.atEnd = scrollTop < state.top ? rest < 2 : state.atEnd || rest < NEAR_THE_END_PX;
    state.top = scrollTop;
  }
  return { frame, scrolled, keepPlace: () => (state.atEnd = false) };
}

const topOf = (turn, frame) => turn.getBoundingClientRect().top - frame.getBoundingClientRect().top;

function firstInSight(frame) {
  const turn = [...frame.querySelectorAll(".turn")].find((it) => topOf(it, frame) + it.offsetHeight > 0);
  return turn && { turn, top: topOf(turn, frame) };
}

/** Whether someone points at a card or is part way through several. A move would put another under their hand. */
function isBeingDecided(frame) {
  const waiting = [...frame.querySelectorAll(".approval:not(.decided)")];
  return waiting.some((card) => card.parentElement.querySelector(".approval:hover, .approval.decided"));
}
