// The message box. What it holds is what is sent.
import { count } from "../lib/format.js";
import { once, useWindowEvent } from "../lib/hooks.js";
import { html, useLayoutEffect, useRef, useState } from "../lib/view.js";
import { canBeSent } from "./draft.js";
import { ACCEPTED, attach, isLost, pastedFiles, size } from "./files.js";
import { focusMessageBox, offerMessageBox } from "./focus.js";
import { isSame, mentionsIn, withoutMention } from "./mentions.js";
import { Models } from "./models.js";
import { Picker, usePicker } from "./picker.js";
import { useDraft, useSelectedSteps } from "./sending.js";

// Safari ends a composition before the key that confirms it goes down, and marks that key only so.
const COMPOSING = 229;

/** `stop` is a button, if there is one. `waitingCalls` names those that a message would deny. */
export function Composer({ me, stream, steps, setSteps, stop, waitingCalls, actions }) {
  const { send, editing, cancelEdit, models } = actions;
  const drafts = useDraft({ me, stream, editing, send, cancelEdit, model: models.picked });
  const { draft, own, isEdit, sending, canSend, submit, retry } = drafts;
  const { text, picked, files } = draft.box;
  const field = useRef();
  const chooser = useRef();
  const picker = usePicker(draft, field, submit, isEdit);
  const add = (chosen) => (attach(draft, chosen), offerMessageBox());
  const dragging = useDrop(add);
  useSelectedSteps(draft, steps, setSteps);

  useLayoutEffect(offerMessageBox, []);
  useLayoutEffect(() => void (isEdit && focusMessageBox()), [draft]);
  const fit = () => {
    field.current.style.height = "auto";
    field.current.style.height = `${field.current.scrollHeight}px`;
  };
  useLayoutEffect(fit, [text]);
  useWindowEvent("resize", fit);

  function input({ target }) {
    draft.write({ text: target.value });
    picker.typed();
  }

  function keyDown(event) {
    if (event.isComposing || event.keyCode === COMPOSING) return;
    const sends = event.key === "Enter" && !event.shiftKey;
    if ((sends && event.repeat) || picker.keyDown(event)) event.stopPropagation();
    else if (event.key === "Escape") isEdit ? leaveEdit() : field.current.blur();
    else if (sends) (picker.close(), submit());
    else return;
    event.preventDefault();
  }

  /** Escape is easily pressed, so what was changed is still there at the next Edit. */
  function leaveEdit() {
    if (!canBeSent(draft.box)) draft.forget();
    cancelEdit();
  }

  function makeNew() {
    draft.handTo(own);
    draft.forget();
    cancelEdit();
    offerMessageBox();
  }

  function paste(event) {
    const pasted = pastedFiles(event.clipboardData);
    if (!pasted.length) return;
    event.preventDefault();
    add(pasted);
  }

  function chosen({ target }) {
    add([...target.files]);
    target.value = "";
  }

  function clickSend(event) {
    event.preventDefault();
    focusMessageBox();
    picker.close();
    submit();
  }

  const hint = sending ? `Sending ${count(sending, "message")}…` : "Enter sends, Shift+Enter adds a line";
  return html`<form class="composer ${dragging ? "dragging" : ""}" onSubmit=${clickSend}>
    ${picker.open && html`<${Picker} ...${picker} />`}
    ${own.held.length > 0 && !isEdit && html`<${Held} draft=${own} retry=${retry} />`}
    <${KeptEdits} ...${drafts} actions=${actions} />
    ${
      isEdit &&
      html`<div class="row editing">
        <span class="grow">Editing a message</span>
        ${editing.isGone && html`<button type="button" onClick=${once(makeNew)}>Make it a new message</button>`}
        <button type="button" onClick=${() => (draft.forget(), cancelEdit(), offerMessageBox())}>Cancel</button>
      </div>`
    }
    ${
      draft.error &&
      html`<div class="problem">
        <span role="alert">${draft.error}</span>
        <button type="button" class="quiet" aria-label="Dismiss"
          onClick=${() => (draft.complain(null), offerMessageBox())}>×</button>
      </div>`
    }
    ${waitingCalls.length > 0 && !isEdit && !own.forFork && html`<${Denies} names=${waitingCalls} />`}
    ${
      files.some(isLost) &&
      html`<p class="warning">A reload does not keep files. Attach them again, or remove them.</p>`
    }
    ${!draft.saved && html`<p class="warning">This draft is too long to be kept over a reload.</p>`}
    <${Chips} draft=${draft} mentions=${mentionsIn(text, picked)} />
    <textarea id="message" ref=${field} rows="1" dir="auto" aria-label="Message" placeholder="Message, or @ to mention"
      aria-autocomplete="list" aria-controls=${picker.open ? "mentions" : null}
      aria-activedescendant=${picker.offered.length ? `mention-${picker.active}` : null} value=${text}
      onInput=${input} onKeyDown=${keyDown} onKeyUp=${picker.caretMoved} onClick=${picker.caretMoved}
      onPaste=${paste} onBlur=${picker.close}></textarea>
    <div class="row">
      <input ref=${chooser} type="file" accept=${ACCEPTED} multiple hidden onChange=${chosen} />
      <button type="button" title="PNG, JPEG, GIF, WebP or PDF. You can also paste or drop one."
        onClick=${() => chooser.current.click()}>Attach</button>
      ${models.shown && html`<${Models} ...${models} />`}
      <span class="muted clip grow ${sending || dragging ? "" : "keys"}">
        <span>${dragging ? "Drop to attach" : hint}</span>
      </span>
      ${stop}
      <button class="primary" disabled=${!canSend}>Send</button>
    </div>
  </form>`;
}

/** Takes files that are dropped anywhere, since one that missed the box would replace the page. */
function useDrop(add) {
  const [dragging, setDragging] = useState(false);
  const ofFiles = (handle) => (event) => {
    if (!event.dataTransfer?.types.includes("Files")) return;
    event.preventDefault();
    handle(event);
  };
  const drop = ({ dataTransfer }) => (setDragging(false), add([...dataTransfer.files]));
  useWindowEvent("dragover", ofFiles(() => setDragging(true)));
  useWindowEvent("dragleave", (event) => event.relatedTarget || setDragging(false));
  useWindowEvent("drop", ofFiles(drop));
  return dragging;
}

function Chips({ draft, mentions }) {
  const { text, picked, steps, files } = draft.box;
  const but = (items, item) => items.filter((kept) => kept !== item);
  const chip = (label, changes, { note, kind = "" } = {}) =>
    html`<button type="button" class="chip ${kind}" aria-label="Remove ${label}" title=${label}
      onClick=${once(() => (draft.write(changes()), offerMessageBox()))}>
      <span class="clip">${label}</span>${note && html`<small>${note}</small>`}×
    </button>`;
  const chips = [
    ...steps.map((step) => chip(`Step: ${step.displayName ?? step.id}`, () => ({ steps: but(steps, step) }))),
    ...mentions.map((mention) =>
      chip(`@${mention.label || mention.displayName || mention.id}`, () => ({
        text: withoutMention(text, picked, mention),
        picked: picked.filter((kept) => !isSame(kept, mention)),
      })),
    ),
    ...files.map((file) => {
      const look = isLost(file) ? { note: "attach again", kind: "lost" } : { note: size(file.size) };
      return chip(file.name || "File", () => ({ files: but(files, file) }), look);
    }),
  ];
  return chips.length > 0 && html`<div class="chips">${chips}</div>`;
}

function Held({ draft, retry }) {
  const action = (label, act) =>
    html`<button type="button" onClick=${once(() => (act(), offerMessageBox()))}>${label}</button>`;
  return html`<ul class="held" aria-label="Messages that were not sent">
    ${draft.held.map(
      (message) =>
        html`<li key=${message.tried.key}>
          <p class="plain" dir="auto">${[message.text, ...message.files.map(({ name }) => name)].join("\n").trim()}</p>
          <small role="alert">${message.reason}</small>
          <div class="row">
            ${action("Send again", () => retry(message))}${action("Put in the box", () => draft.putBack(message))}
            ${action("Discard", () => draft.discard(message))}
          </div>
        </li>`,
    )}
  </ul>`;
}

function KeptEdits({ kept, discard, actions }) {
  const row = ({ id, draft }) =>
    html`<div key=${id} class="row kept-edit">
      <span class="clip grow">Unfinished edit: <bdi>${draft.box.text}</bdi></span>
      <button type="button" onClick=${once(() => actions.edit({ id, question: "" }))}>Continue</button>
      <button type="button" onClick=${once(() => (discard(draft), offerMessageBox()))}>Discard</button>
    </div>`;
  return kept.map(row);
}

function Denies({ names }) {
  const calls = names.length > 1 ? `${names.length} waiting calls` : "waiting call";
  const tools = new Intl.ListFormat("en").format(new Set(names));
  return html`<p class="warning" role="status">Sending a message denies the ${calls} to <b>${tools}</b>.</p>`;
}
