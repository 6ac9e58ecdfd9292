// The card of a call that needs approval. Its size never changes, so that no button moves under the pointer.
import { api, get, internal, post } from "../lib/api.js";
import { deadline, json, moment } from "../lib/format.js";
import { once, useAction, useLoad } from "../lib/hooks.js";
import { html, useEffect, useRef, useState } from "../lib/view.js";
import { Code } from "../lib/widgets.js";

const POLL_MS = 3000;

/**
 * `customer` is the turn's user, if that is not who is looking, and `message` what they asked for.
 * The card asks the server how its call stands, unless the caller says that it is still `listed` as waiting.
 */
export function Approval({ operationId, call, canDecide, onDecided, customer, message, listed, children }) {
  const [reason, setReason] = useState("");
  const [standIn, setStandIn] = useState(false);
  const [sent, setSent] = useState(null);
  const action = useAction();
  const card = useRef();
  const standing = useStanding(operationId, call, Boolean(sent), listed);
  const outcome = outcomeOf(standing.data, sent, call);
  useEffect(() => void (outcome && dispatchEvent(new Event("decided"))), [Boolean(outcome)]);
  const needsStandIn = Boolean(customer) && call.approver !== "operator";
  const disabled = action.busy || (needsStandIn && !standIn);

  function decide(approve) {
    // The button is about to be disabled, which would drop the focus.
    if (card.current.contains(document.activeElement)) card.current.focus({ preventScroll: true });
    action.run(async () => {
      const body = { approve, reason: reason.trim() || null };
      const { decided } = await post(api`/operations/${operationId}/approvals/${call.id}`, body);
      const approval = approve ? "approved" : "denied";
      setSent(decided ? { approval, byYou: true, reason: body.reason } : { late: true });
      onDecided?.();
    });
  }

  const expiresAt = call.expiresAt ?? standing.data?.expiresAt;
  const error = outcome ? !outcome.approval && standing.error : action.error;
  return html`<section class="approval ${outcome ? `decided ${outcome.approval ?? ""}` : ""}" ref=${card} tabindex="-1"
    aria-label="Approval of ${call.name}">
    <header>
      <span class="asks"><code class="clip" title=${call.name}>${call.name}</code> ${whoDecides(call, customer)}</span>
      ${children}
    </header>
    ${message && html`<blockquote class="plain" dir="auto" title="The customer's message">${message}</blockquote>`}
    <${Code} text=${json(call.arguments ?? {})} />
    <div class="verdict">
      <div class="controls">
        <div class="terms">
          ${
            canDecide &&
            needsStandIn &&
            html`<label title="Decide in ${customer}'s place">
              <input type="checkbox" checked=${standIn} onClick=${once(() => setStandIn(!standIn))} />
              Decide in their place
            </label>`
          }
          ${expiresAt && html`<time class="clip" title=${moment(expiresAt)}>Expires ${deadline(expiresAt)}</time>`}
        </div>
        ${
          canDecide &&
          html`<div class="row">
            <button class="primary" disabled=${disabled} onClick=${once(() => decide(true))}>Approve</button>
            <button disabled=${disabled} onClick=${once(() => decide(false))}>Deny</button>
            <input class="grow" aria-label="Reason" placeholder="Reason (optional)" maxlength="2000" value=${reason}
              onInput=${(event) => setReason(event.target.value)} />
          </div>`
        }
      </div>
      <p class="outcome" role="status">${outcome && html`<${Outcome} ...${outcome} late=${sent?.late} />`}</p>
      ${
        error &&
        html`<div class="problem" role="alert">
          <span>${error.message}</span>${!outcome && html`<button class="quiet" onClick=${action.clear}>Close</button>`}
        </div>`
      }
    </div>
  </section>`;
}

/** Asks until the call is known to be decided. A decision stands, so it is never asked for again. */
function useStanding(operationId, call, hasSent, listed) {
  const decision = useRef();
  async function load(signal) {
    if (decision.current || (listed && !hasSent)) return decision.current;
    const found = await get(internal`/turns/${operationId}/approval`, { call: call.id }, signal).catch((error) => {
      if (error.status !== 404) throw error;
      return { isDeleted: true };
    });
    if (found.approval !== "pending") decision.current = found;
    return found;
  }
  return useLoad(load, [call.approval, hasSent, listed], { every: POLL_MS, keep: true });
}

/** The best that is known of a decision, or null while the call waits. */
function outcomeOf(standing, sent, call) {
  if (standing && standing.approval !== "pending") return { ...standing, automatic: standing.actor == null };
  if (sent?.approval) return sent;
  if (call.approval && call.approval !== "pending") return { approval: call.approval };
  return sent;
}

function whoDecides(call, customer) {
  if (call.approver === "operator") return "needs an operator's approval";
  return customer ? "needs the customer's consent" : "needs your approval";
}

function Outcome({ approval, actor, byYou, automatic, reason, late, isDeleted }) {
  if (isDeleted) return "Its conversation was deleted.";
  if (!approval) return "It no longer waits, so your click changed nothing.";
  const who = byYou ? " by you" : actor ? html` by <bdi>${actor}</bdi>` : automatic && " automatically";
  return html`<span><b>${approval === "approved" ? "Approved" : "Denied"}</b>${who}.
    ${reason && html`${" "}<bdi>${reason}</bdi>`}${late && " Your click came too late, and changed nothing."}</span>`;
}
