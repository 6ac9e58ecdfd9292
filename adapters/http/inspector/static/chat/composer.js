// The message box, with its @-mention picker.
import { api, get } from "../lib/api.js";
import { count } from "../lib/format.js";
import { useAction, useLoad } from "../lib/hooks.js";
import { html, useEffect, useLayoutEffect, useMemo, useRef, useState } from "../lib/view.js";
import { Problem } from "../lib/widgets.js";

const MOST_OFFERED = 8;
const MOST_SEARCHED = 200;

/** The picker's model: a name, "default", or null where there is no choice to make. */
export function chosenModel(me) {
  if (me.models.length < 2) return null;
  return me.models.find((name) => name === sessionStorage.getItem("turnlog.model")) ?? "default";
}

export function focusMessageBox() {
  document.getElementById("message")?.focus();
}

export function forgetDrafts() {
  for (const name of Object.keys(sessionStorage)) if (name.startsWith("turnlog.draft ")) sessionStorage.removeItem(name);
}

export function Composer({ me, stream, steps, setSteps, send, stop }) {
  const draft = `turnlog.draft ${JSON.stringify([me.tenantId, me.userId, stream])}`;
  const [text, setText] = useState(() => sessionStorage.getItem(draft) ?? "");
  const [mentions, setMentions] = useState([]);
  const [model, setModel] = useState(
    () => me.models.find((name) => name === sessionStorage.getItem("turnlog.model")) ?? "",
  );
  const [typed, setTyped] = useState(null);
  const [active, setActive] = useState(0);
  const box = useRef();
  const sending = useAction();
  // The same message sent again after a lost answer is still one turn.
  const key = useMemo(() => crypto.getRandomValues(new Uint32Array(4)).join("-"), [text, mentions, model, steps]);
  const picking = typed != null;
  const mentionable = useLoad(async (signal) => (picking ? loadMentionable(signal) : undefined), [picking]);
  const offered = (picking ? (mentionable.data ?? []) : [])
    .filter((item) => item.displayName.toLowerCase().includes(typed.toLowerCase()))
    .slice(0, MOST_OFFERED);

  useEffect(() => void (matchMedia("(pointer: fine)").matches && box.current.focus()), []);
  useLayoutEffect(() => {
    box.current.style.height = "auto";
    box.current.style.height = `${box.current.scrollHeight}px`;
  }, [text]);

  function write(value) {
    setText(value);
    try {
      sessionStorage.setItem(draft, value);
    } catch {
      sessionStorage.removeItem(draft); // Too long to keep over a refresh.
    }
  }

  function input({ target: { value, selectionStart } }) {
    write(value);
    setTyped(
      value
        .slice(0, selectionStart)
        .slice(-100)
        .match(/(?:^|\s)@([^\s@]*)$/)?.[1] ?? null,
    );
    setActive(0);
  }

  function pick({ type, id, displayName }) {
    const end = box.current.selectionStart;
    box.current.setRangeText(`@${displayName} `, box.current.value.lastIndexOf("@", end - 1), end, "end");
    write(box.current.value);
    setMentions([...mentions.filter((mention) => mention.id !== id), { type, id, displayName }]);
    setTyped(null);
  }

  function submit(event) {
    event.preventDefault();
    if (!text.trim() || sending.busy) return;
    sending.run(async () => {
      await send({ text, key, mentions, model: chosenModel(me), attachments: [], steps });
      setSteps?.([]);
      // What was typed while it was on its way is the start of the next message.
      const now = box.current?.value ?? text;
      write(now.startsWith(text) ? now.slice(text.length) : now);
      setMentions([]);
      setTyped(null);
    });
  }

  function keyDown(event) {
    if (event.isComposing) return;
    const move = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (offered.length && move) setActive((active + move + offered.length) % offered.length);
    else if (offered.length && ["Enter", "Tab"].includes(event.key)) pick(offered[active]);
    else if (event.key === "Escape") picking ? setTyped(null) : box.current.blur();
    else if (event.key === "Enter" && !event.shiftKey) submit(event);
    else return;
    event.preventDefault();
  }

  function chooseModel({ target: { value } }) {
    setModel(value);
    sessionStorage.setItem("turnlog.model", value);
  }

  const chip = (label, remove) =>
    html`<button type="button" class="chip" aria-label="Remove ${label}" onClick=${remove}>
      <span class="clip">${label}</span>×
    </button>`;
  const chips = [
    ...steps.map((step) => chip(`Step: ${step.displayName}`, () => setSteps(steps.filter((kept) => kept !== step)))),
    ...mentions.map((item) =>
      chip(`@${item.displayName}`, () => setMentions(mentions.filter((kept) => kept !== item))),
    ),
  ];
  return html`<form class="composer" onSubmit=${submit}>
    ${picking && html`<${Picker} from=${mentionable} ...${{ offered, active, pick }} />`}
    <${Problem} error=${sending.error} />
    ${chips.length > 0 && html`<div class="chips">${chips}</div>`}
    <textarea id="message" ref=${box} rows="1" dir="auto" aria-label="Message" placeholder="Message, or @ to mention"
      aria-autocomplete="list" aria-controls=${picking ? "mentions" : null}
      aria-activedescendant=${offered.length ? `mention-${active}` : null}
      value=${text} onInput=${input} onKeyDown=${keyDown} onBlur=${() => setTyped(null)}></textarea>
    <div class="row">
      ${
        me.models.length > 1 &&
        html`<select aria-label="Model" value=${model} onChange=${chooseModel}>
        <option value="">Default model</option>
        ${me.models.map((name) => html`<option value=${name}>${name}</option>`)}
      </select>`
      }
      <span class="muted clip grow">Enter sends, Shift+Enter adds a line</span>
      ${stop && html`<button type="button" onClick=${stop}>Stop</button>`}
      <button class="primary" disabled=${!text.trim() || sending.busy}>Send</button>
    </div>
  </form>`;
}

function Picker({ from, offered, active, pick }) {
  const nothing = from.error?.message ?? (from.data ? "No strategy or experiment of yours matches." : "Loading…");
  // The message box must keep the focus through a click.
  return html`<ul id="mentions" class="picker" role="listbox" aria-label="Mentions"
    onMouseDown=${(event) => event.preventDefault()}>
    ${offered.map(
      (item, index) =>
        html`<li id="mention-${index}" role="option" aria-selected=${index === active} onClick=${() => pick(item)}>
          <span class="clip grow">${item.displayName}</span><span class="muted">${item.about}</span>
        </li>`,
    )}
    ${!offered.length && html`<li class="muted" role="presentation">${nothing}</li>`}
  </ul>`;
}

async function loadMentionable(signal) {
  const [strategies, experiments] = await Promise.all([
    get(api`/strategies`, { hasSteps: true, limit: MOST_SEARCHED }, signal),
    get(api`/experiments`, { limit: MOST_SEARCHED }, signal),
  ]);
  const item = (type, { id, name }, about) => ({ type, id, displayName: name || id, about });
  return [
    ...strategies.map((found) => item("strategy", found, `strategy, ${count(found.stepCount, "step")}`)),
    ...experiments.items.map((found) => item("experiment", found, "experiment")),
  ];
}
