// The exact body of a model request, rebuilt from the log.
import { get, internal } from "../lib/api.js";
import { json } from "../lib/format.js";
import { useLoad } from "../lib/hooks.js";
import { amend } from "../lib/route.js";
import { html } from "../lib/view.js";
import { Badge, Choice, Code, Copy, Empty, Fold, Loaded } from "../lib/widgets.js";

const MEANINGS = {
  matched: "What left the SDK is what the turn prepared.",
  mismatched: "What left the SDK, shown here, differs from what the turn prepared.",
  unknown: "This is what the turn prepared. It was not seen leaving an SDK.",
};
const NO_ORDER = "The order in which its keys were sent was not logged, so they are sorted here.";

export function Request({ id, route, events }) {
  const attempts = events.filter(({ type }) => type === "model_request").map(({ data }) => data.attempt);
  if (!attempts.length) {
    return html`<${Empty} title="No request so far">The built-in agent logs each request before it calls a model.<//>`;
  }
  const attempt = route.attempt ? Number(route.attempt) : attempts.at(-1);
  const observed = events.some(({ type, data }) => type === "request_observed" && data.attempt === attempt);
  return html`<div class="toolbar">
      <span class="muted">Model call</span>
      <${Choice} label="Model call" options=${attempts.map((one) => [one, one])} value=${attempt}
        onChange=${(attempt) => amend({ attempt })} />
    </div>
    ${
      attempts.includes(attempt)
        ? html`<${Body} key=${attempt} ...${{ id, attempt, observed }} />`
        : html`<${Empty} title="No such model call so far">The address names call ${route.attempt}. Pick one above.<//>`
    }`;
}

function Body({ id, attempt, observed }) {
  const request = useLoad((signal) => get(internal`/turns/${id}/requests/${attempt}`, {}, signal), [observed]);
  return html`<${Loaded} from=${request}>
    ${({ model, digest, match, difference, inOrder, body }) =>
      html`<div class="request">
        <p><${Badge} word=${match} /> ${MEANINGS[match]}</p>
        ${!inOrder && html`<p class="muted">${NO_ORDER}</p>`}
        <div class="row">
          <code class="muted clip grow" title=${digest}>${model} · ${digest}</code><${Copy} text=${body} label="Copy JSON" />
        </div>
        ${difference && html`<${Fold} summary="The difference, as a patch"><${Code} text=${json(difference)} /><//>`}
        <${Code} text=${body} />
      </div>`}
  <//>`;
}
