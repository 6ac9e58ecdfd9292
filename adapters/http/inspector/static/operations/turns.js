// The tenant's turns: the filters, a page of rows, and the way to the next page.
import { once } from "../lib/hooks.js";
import { amended } from "../lib/route.js";
import { html, useLayoutEffect, useRef } from "../lib/view.js";
import { Problem } from "../lib/widgets.js";
import { Filters, filtersOf } from "./filters.js";
import { useHeldPage } from "./held-page.js";
import { Heading, Offer } from "./section.js";
import { TurnRows } from "./turn-rows.js";

/** While `held`, what stands above has not found its size, so the turns are loaded but not drawn. */
export function Turns({ route, held }) {
  const filters = filtersOf(route);
  const { data, error, reload, restart, admit } = useHeldPage({ ...filters, before: route.before });
  const top = useRef();
  // An address with filters is about the turns, which the cards above may have pushed off the screen.
  useLayoutEffect(() => {
    if (route.before || Object.keys(filters).length) top.current?.scrollIntoView();
  }, [held]);
  if (held) return null;
  const news = data?.news;
  const toTop = once(() => top.current.scrollIntoView());
  const turnTo = (before, label) => html`<a class="button" href=${amended({ before })} onClick=${toTop}>${label}</a>`;
  return html`<section aria-label="Turns" ref=${top}>
    <${Heading} title="Turns" note=${noteOf(data, filters, route.before)} error=${data && error}>
      <${Offer} when=${news?.count > 0} onClick=${once(admit)}>
        ${news?.count}${news?.orMore && "+"} new ${news?.count === 1 ? "turn" : "turns"}
      <//>
    <//>
    <${Filters} filters=${filters} again=${restart} />
    ${!data && (error ? html`<${Problem} error=${error} retry=${restart} />` : html`<p class="loading">Loading…</p>`)}
    ${data?.rows.length === 0 && html`<p class="hint">${emptyText(filters, route.before)}</p>`}
    ${data?.rows.length > 0 && html`<${TurnRows} rows=${data.rows} filters=${filters} onStopped=${reload} />`}
    <nav class="row pager" aria-label="Pages">
      ${data?.nextCursor != null && turnTo(data.nextCursor, "Older")}
      ${route.before && (data || error) && turnTo(null, "Newest")}
    </nav>
  </section>`;
}

function noteOf(page, filters, before) {
  if (!page?.rows.length) return "";
  const order = before ? "An older page, the newest first." : "The newest first.";
  return filters.text ? `${order} Press Find to look for newer ones.` : order;
}

function emptyText(filters, before) {
  if (before) return "There are no older turns.";
  return Object.keys(filters).length ? "No turn passes these filters." : "There are no turns yet.";
}
