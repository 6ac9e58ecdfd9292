// Thumbs up and down, and what was wrong with a bad answer.
import { useAction } from "../lib/hooks.js";
import { html, useLayoutEffect, useRef, useState } from "../lib/view.js";
import { Problem } from "../lib/widgets.js";
import { offerMessageBox } from "./focus.js";
import { IconButton } from "./icons.js";

/** A second click withdraws the rating. */
export function Thumbs({ turn, actions, act, busy }) {
  const thumb = (rating, label) =>
    html`<${IconButton} icon=${rating} label=${label} aria-pressed=${turn.rating === rating} disabled=${busy}
      onClick=${act(() => actions.rate(turn.id, turn.rating === rating ? null : rating))} />`;
  return [thumb("up", "Good answer"), thumb("down", "Bad answer")];
}

export function Comment({ turn, actions }) {
  const [draft, setDraft] = useState(null);
  const saving = useAction();
  const field = useRef();
  const isOpen = draft != null;
  useLayoutEffect(() => void field.current?.focus(), [isOpen]);
  if (!isOpen) {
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
      await actions.rate(turn.id, "down", draft.trim() || null);
      setDraft(null);
    });
  }
  return html`<form class="comment" onSubmit=${save}>
      <input class="grow" ref=${field} dir="auto" aria-label="Comment" placeholder="What was wrong?" value=${draft}
        onInput=${(event) => setDraft(event.target.value)} />
      <button disabled=${saving.busy}>Save</button>
      <button type="button" class="quiet" onClick=${() => (offerMessageBox(), setDraft(null))}>Cancel</button>
    </form>
    <${Problem} error=${saving.error} />`;
}
