// Thumbs up and down, and what was wrong with a bad answer.
import { once, useAction } from "../lib/hooks.js";
import { html, useLayoutEffect, useRef } from "../lib/view.js";
import { Problem } from "../lib/widgets.js";
import { offerMessageBox } from "./focus.js";
import { IconButton } from "./icons.js";

/** The second click of a double-click would take the focus from the field that the first one opened. */
const keepFocus = (event) => event.detail > 1 && !event.target.matches("input") && event.preventDefault();

/** A second click withdraws the rating. A thumbs down opens its comment at once, as the next key may be part of it. */
export function Thumbs({ turn, actions, act, busy, setComment }) {
  function rate(rating) {
    setComment(rating === "down" ? "" : null);
    return actions.rate(turn.id, rating);
  }
  // Not `disabled`, since such a button hears nothing of a click that still moves the focus.
  const thumb = (rating, label) =>
    html`<${IconButton} icon=${rating} label=${label} aria-pressed=${turn.rating === rating} aria-disabled=${busy}
      onMouseDown=${keepFocus} onClick=${act(() => rate(turn.rating === rating ? null : rating))} />`;
  return [thumb("up", "Good answer"), thumb("down", "Bad answer")];
}

export function Comment({ turn, actions, draft, setDraft }) {
  const saving = useAction();
  const field = useRef();
  const isOpen = draft != null;
  useLayoutEffect(() => void field.current?.focus(), [isOpen]);
  if (!isOpen) {
    if (turn.rating !== "down") return null;
    return html`<div class="comment">
      ${turn.ratingComment && html`<p class="plain muted" dir="auto">${turn.ratingComment}</p>`}
      <button class="quiet" onClick=${() => setDraft(turn.ratingComment ?? "")}>
        ${turn.ratingComment ? "Change the comment" : "Add a comment"}
      </button>
    </div>`;
  }
  function save(event) {
    event.preventDefault();
    offerMessageBox();
    saving.run(async () => {
      const comment = draft.trim() || null;
      const isSaved = turn.rating === "down" && comment === (turn.ratingComment ?? null);
      if (!isSaved) await actions.rate(turn.id, "down", comment);
      setDraft(null);
    });
  }
  const skip = () => (offerMessageBox(), setDraft(null));
  function keyDown(event) {
    if (event.key !== "Escape" || event.isComposing) return;
    event.stopPropagation();
    skip();
  }
  return html`<form class="comment" onSubmit=${save} onKeyDown=${keyDown} onMouseDown=${keepFocus}>
      <input class="grow" ref=${field} dir="auto" aria-label="Comment" placeholder="What was wrong?" value=${draft}
        onInput=${(event) => setDraft(event.target.value)} />
      <button disabled=${saving.busy} onClick=${once(() => {})}>Save</button>
      <button type="button" class="quiet" onClick=${once(skip)}>Cancel</button>
    </form>
    <${Problem} error=${saving.error} />`;
}
