// The list that `@` opens in the message box.
import { get, internal } from "../lib/api.js";
import { ago, count } from "../lib/format.js";
import { useLoad } from "../lib/hooks.js";
import { html, useLayoutEffect, useRef, useState } from "../lib/view.js";
import { isSame, labelled, matching, queryAt } from "./mentions.js";

/** `field` is a ref of the text area. `submit` is called for an Enter that turns out to have nothing to pick. */
export function usePicker(draft, field, submit, isEdit) {
  const [query, setQuery] = useState(null);
  const [active, setActive] = useState(0);
  // An Enter or a Tab that came before the list did.
  const [early, setEarly] = useState(null);
  const wanted = Boolean(query || early);
  const list = useLoad(async (signal) => (wanted ? get(internal`/mentionable`, {}, signal) : undefined), [wanted]);
  const loading = !list.data && !list.error;
  const offered = query && list.data ? matching(list.data, query.words) : [];
  const close = () => setQuery(null);

  useLayoutEffect(() => (close(), setEarly(null)), [draft]);
  useLayoutEffect(() => {
    if (!early || loading) return;
    setEarly(null);
    const { text } = draft.box;
    if (list.error) return draft.complain(`There is no list to pick a mention from. ${list.error.message}`);
    if (!text.startsWith(`@${early.words}`, early.start)) return;
    const [first] = matching(list.data, early.words);
    if (first) pick(first, early);
    if (text === early.text && early.ends.length === 1) first || submit();
    else if (!first && !isEdit && early.atEnd) submitEach(text, early.ends);
    else if (text === early.text && early.ends.length > 1) submit();
  }, [early, loading]);

  /** With nothing to pick, each Enter ended a message, and what was typed after it began the next. */
  function submitEach(text, ends) {
    [...ends, text.length].forEach((end, place) => {
      draft.write({ text: text.slice(ends[place - 1] ?? 0, end) });
      if (place < ends.length) submit();
    });
  }

  function pick(item, { start, end } = query) {
    const { text, picked } = draft.box;
    const mention = labelled(item, text, picked);
    const others = picked.filter(({ label, ...other }) => (label ? label !== mention.label : !isSame(other, mention)));
    const hasSpace = text[end] === " ";
    const caretWasThere = field.current.selectionStart === end;
    const space = /[,.;:!?)]/.test(text[end] ?? "") ? "" : " ";
    field.current.setRangeText(`@${mention.label}${space}`, start, end + hasSpace, caretWasThere ? "end" : "preserve");
    draft.write({ text: field.current.value, picked: [...others, mention] });
    close();
  }

  function typed() {
    const { value, selectionStart } = field.current;
    setQuery((previous) => queryAt(value, selectionStart, draft.box.picked, previous));
    setActive(0);
  }

  /** The list belongs to the place where it was opened. */
  function caretMoved() {
    const { selectionStart, selectionEnd } = field.current;
    const moved = Boolean(query) && (selectionStart !== query.end || selectionEnd !== query.end);
    if (moved) close();
    return moved;
  }

  /** Says whether it took the key. */
  function keyDown({ key, shiftKey }) {
    const move = { ArrowDown: 1, ArrowUp: -1 }[key];
    const picks = !shiftKey && (key === "Enter" || key === "Tab");
    const { text } = draft.box;
    const ends = key === "Enter" ? [text.length] : [];
    if (early && key === "Escape") (close(), setEarly(null));
    else if (early && picks) setEarly({ ...early, text, ends: [...early.ends, ...ends] });
    else if (!query || caretMoved()) return false;
    else if (key === "Escape") close();
    else if (offered.length && move) setActive((active + move + offered.length) % offered.length);
    else if (offered.length && picks) pick(offered[active]);
    else if (loading && picks) setEarly({ ...query, text, ends, atEnd: query.end === text.length });
    else return false;
    return true;
  }

  // Several words that match nothing are a sentence that went on after an `@`.
  const open = Boolean(query && (offered.length || !/\s/.test(query.words))) || Boolean(early);
  return { open, list, offered, active, pick, typed, caretMoved, keyDown, close };
}

export function Picker({ list, offered, active, pick }) {
  const element = useRef();
  useLayoutEffect(() => void element.current.children[active]?.scrollIntoView({ block: "nearest" }), [active]);
  const nothing = list.error?.message ?? (list.data ? "No strategy or experiment of yours matches." : "Loading…");
  // The message box must keep the focus through a click.
  return html`<ul id="mentions" class="picker" role="listbox" aria-label="Mentions" ref=${element}
    onMouseDown=${(event) => event.preventDefault()}>
    ${offered.map(
      (item, index) =>
        html`<li id="mention-${index}" role="option" aria-selected=${index === active} onClick=${() => pick(item)}>
          <span class="clip" dir="auto">${item.name}</span><small class="clip">${about(item)}</small>
        </li>`,
    )}
    ${!offered.length && html`<li class="muted" role="presentation">${nothing}</li>`}
  </ul>`;
}

function about({ type, name, title, stepCount, changedAt }) {
  const facts = [type, stepCount && count(stepCount, "step"), ago(changedAt), title && title !== name && `in ${title}`];
  return facts.filter(Boolean).join(" · ");
}
