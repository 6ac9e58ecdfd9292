// An address that has only an id: it leads on to the conversation that has it.
import { get, internal } from "../lib/api.js";
import { useLoad } from "../lib/hooks.js";
import { currentRoute, href, redirect } from "../lib/route.js";
import { html, useLayoutEffect } from "../lib/view.js";
import { Empty, Loaded } from "../lib/widgets.js";

// As in locating.py.
const MOST_NAMESAKES = 50;

export function Locate({ wanted, route, menu }) {
  const found = useLoad((signal) => get(internal`/locate`, { id: wanted.trim() }, signal), [wanted]);
  const to = ({ user, stream, turn, message }) => ({ ...route, id: null, user, stream, turn, message });
  const only = found.data?.length === 1 && found.data[0];
  useLayoutEffect(() => void (only && href(currentRoute()) === href(route) && redirect(to(only))), [only]);
  const choice = (places) =>
    !only &&
    html`<p>Several users have a conversation <code class="plain">${wanted}</code>.</p>
      <ul class="namesakes" aria-label="Users">
        ${places.map((place) => html`<li><a class="plain" href=${href(to(place))}>${place.user}</a></li>`)}
      </ul>
      ${
        places.length >= MOST_NAMESAKES &&
        html`<p class="muted">
          Only the ${places.length} latest are listed. Open another's at${" "}
          <code class="plain">${href({ stream: wanted.trim(), user: "USER" })}</code>.
        </p>`
      }`;
  return html`<main class="page">
    <header class="bar">${menu}<h1 class="clip grow">${wanted}</h1></header>
    <div class="sheet">
      ${
        found.error?.passing === false
          ? html`<div role="alert" class="not-found">
              <${Empty} title="Not found">${found.error.message} It may have been deleted.<//>
            </div>`
          : html`<${Loaded} from=${found}>${choice}<//>`
      }
    </div>
  </main>`;
}
