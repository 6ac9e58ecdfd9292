import { api, post } from "../lib/api.js";
import { json } from "../lib/format.js";
import { useAction } from "../lib/hooks.js";
import { html, useState } from "../lib/view.js";
import { Code, Problem } from "../lib/widgets.js";

/** A tool call that waits, with its arguments in the open. */
export function Approval({ operationId, call, canDecide, onDecided, children }) {
  const [reason, setReason] = useState("");
  const action = useAction();
  const decide = (approve) =>
    action.run(async () => {
      const body = { approve, reason: reason.trim() || null };
      const { decided } = await post(api`/operations/${operationId}/approvals/${call.id}`, body);
      if (!decided) throw new Error("This call was already decided, or has expired.");
      onDecided?.();
    });
  return html`<section class="approval" aria-label="Approval of ${call.name}">
    <header><span><code>${call.name}</code> needs approval</span>${children}</header>
    <${Code} text=${json(call.arguments)} />
    ${
      canDecide &&
      html`<div class="row">
      <button class="primary" disabled=${action.busy} onClick=${() => decide(true)}>Approve</button>
      <button disabled=${action.busy} onClick=${() => decide(false)}>Deny</button>
      <input class="grow" aria-label="Reason" placeholder="Reason (optional)" value=${reason}
        onInput=${(event) => setReason(event.target.value)} />
    </div>`
    }
    <${Problem} error=${action.error} />
  </section>`;
}
