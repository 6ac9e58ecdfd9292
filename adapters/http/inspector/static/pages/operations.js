// For operators: what waits for a decision, the tenant's turns, and how far behind the read models are.
// Whatever a poll brings, no button moves: news waits behind a control, and what may change its size comes last.
import { get, internal } from "../lib/api.js";
import { useLoad } from "../lib/hooks.js";
import { go } from "../lib/route.js";
import { html, useRef, useState } from "../lib/view.js";
import { Readers, StoppedReaders } from "../operations/readers.js";
import { POLL_MS } from "../operations/section.js";
import { Turns } from "../operations/turns.js";
import { useWaitingCalls, WaitingCalls } from "../operations/waiting.js";

export function Operations({ me, menu, route }) {
  const waiting = useWaitingCalls();
  const readers = useLoad((signal) => get(internal`/projectors`, {}, signal), [], { every: POLL_MS });
  const last = useRef();
  return html`<main class="page operations">
    <header class="bar">
      ${menu}<h1>Operations</h1><span class="muted clip scope">All users of ${me.tenantId}</span>
      <span class="alarm"><${StoppedReaders} from=${readers} show=${() => last.current?.scrollIntoView()} /></span>
      <${OpenById} />
    </header>
    <div class="sheet">
      <${WaitingCalls} me=${me} from=${waiting} />
      <${Turns} route=${route} held=${!waiting.settled} />
      ${waiting.settled && html`<section ref=${last}><${Readers} from=${readers} /></section>`}
    </div>
  </main>`;
}

function OpenById() {
  const [id, setId] = useState("");
  function open(event) {
    event.preventDefault();
    if (id.trim()) go({ id: id.trim() });
  }
  return html`<form class="row opener" onSubmit=${open}>
    <input aria-label="Open an id" placeholder="The id of a turn, or any other" spellcheck="false"
      autocapitalize="none" value=${id} onInput=${(event) => setId(event.target.value)} />
    <button>Open</button>
  </form>`;
}
