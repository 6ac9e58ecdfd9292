// One exchange of the chat.
import { api, request } from "../lib/api.js";
import { once, useAction } from "../lib/hooks.js";
import { Markdown } from "../lib/markdown.js";
import { inOrder, splitSelection, unfinished } from "../lib/turns.js";
import { html, useState } from "../lib/view.js";
import { Fold, Problem } from "../lib/widgets.js";
import { Calls } from "./calls.js";
import { focusMessageBox, offerMessageBox } from "./focus.js";
import { Footer } from "./footer.js";
import { CopyIcon, IconButton } from "./icons.js";
import { Comment } from "./rating.js";
import { Citations, Failure, Restart, Silence } from "./remarks.js";

const LONGEST_GIST = 200;

/**
 * `past` says that the slider has rewound the conversation, so nothing can be acted on. `customer` is its owner, if
 * that is not who is looking. `leaving` says that the edit under way would take it away. `children` is a child turn.
 */
export function Turn(props) {
  const { turn, me, customer, actions, past, last, inspected, found, leaving, children } = props;
  const action = useAction();
  // The text in the comment field, while that is open.
  const [comment, setComment] = useState(null);
  // The focus moves first, as the button may be disabled or gone before the next key is typed.
  const act = (work) => once(() => (offerMessageBox(), action.run(work)));
  const isMine = Boolean(turn.id) && !customer && !past && !turn.rootId;
  const canChange = isMine && !turn.aside;
  const canRepeat = canChange && !unfinished(turn) && (me.admin || !turn.triggered);
  const regenerate = canRepeat && act(() => actions.regenerate(turn.id, !last));
  const edit = canChange && (() => (actions.edit(turn), focusMessageBox()));
  const drawPart = ({ text, calls }, index, parts) =>
    calls
      ? html`<${Calls} key=${calls[0].id} ...${{ turn, calls, me, customer, past }} />`
      : html`<${Markdown} key="text after ${parts[index - 1]?.calls[0].id}" text=${text} />`;
  const marks = Object.entries({ inspected, found, leaving }).flatMap(([mark, holds]) => (holds ? [mark] : []));
  return html`<article class=${[turn.rootId ? "child-turn" : "turn", ...marks].join(" ")} data-key=${turn.key}
    aria-busy=${unfinished(turn) && !past}>
    ${turn.author && html`<p class="muted clip" dir="auto">Written by ${turn.author}</p>`}
    ${turn.triggered && html`<p class="muted">Begun by the application</p>`}
    ${turn.rootId && html`<p class="muted">Asked of a child turn</p>`}
    ${turn.question != null && html`<${Question} turn=${turn} run=${action.run} onEdit=${edit} />`}
    ${turn.reasoning && html`<${Reasoning} text=${turn.reasoning} />`}
    ${inOrder(turn).map(drawPart)}
    <${Silence} turn=${turn} />
    <${Citations} citations=${turn.citations} />
    <${Restart} reason=${turn.restarted} />
    ${turn.notices.map((notice) => html`<p class="notice">${notice}</p>`)}
    <${Failure} turn=${turn} retry=${regenerate} inFork=${!last} busy=${action.busy} />
    <${Footer} ...${props} ...${{ act, regenerate, isMine, setComment }} busy=${action.busy} />
    ${canChange && html`<${Comment} ...${{ turn, actions }} draft=${comment} setDraft=${setComment} />`}
    <${Problem} error=${action.error} />
    ${children}
  </article>`;
}

function Reasoning({ text }) {
  const summary = html`<span>Reasoning</span><span class="gist clip">${text.slice(0, LONGEST_GIST)}</span>`;
  return html`<${Fold} class="reasoning" summary=${summary}><p class="plain" dir="auto">${text}</p><//>`;
}

function Question({ turn, run, onEdit }) {
  const { text, steps } = splitSelection(turn.question);
  const chips = [
    ...steps.map((name) => html`<span class="chip clip">Step: ${name}</span>`),
    ...turn.mentions.map((mention) => html`<span class="chip clip">@${mention.displayName || mention.id}</span>`),
    ...turn.attachments.map(
      (file) =>
        html`<button class="chip clip" onClick=${() => run(() => download(file))}>
          ↓ ${file.name ?? "Attachment"}
        </button>`,
    ),
  ];
  return html`<div class="asked">
    <div class="question">
      ${chips.length > 0 && html`<div class="chips">${chips}</div>`}
      <p class="plain" dir="auto">${text}</p>
    </div>
    <div class="tools">
      ${onEdit && html`<${IconButton} icon="edit" label="Edit" onClick=${onEdit} />`}
      ${text && html`<${CopyIcon} text=${text} label="Copy the message" />`}
    </div>
  </div>`;
}

async function download({ attachmentId, name }) {
  const url = URL.createObjectURL(await (await request(api`/attachments/${attachmentId}`)).blob());
  Object.assign(document.createElement("a"), { href: url, download: name ?? attachmentId }).click();
  setTimeout(URL.revokeObjectURL, 60_000, url);
}
