// The pages, and the conversations with their search.
import { api, get, internal, token } from "../lib/api.js";
import { ago, count, moment } from "../lib/format.js";
import { useAction, useLoad } from "../lib/hooks.js";
import { href } from "../lib/route.js";
import { html, useState } from "../lib/view.js";
import { Loaded, Problem } from "../lib/widgets.js";

const THEMES = ["auto", "light", "dark"];

export function Sidebar({ me, user, route, changes, onSignOut }) {
  const [search, setSearch] = useState("");
  const path = me.admin ? internal`/streams` : api`/streams`;
  const first = useLoad((signal) => get(path, { search: search.trim() }, signal), [search, changes], {
    delay: search ? 200 : 0,
  });
  const pages = [["usage", "Usage"], ...(me.admin ? [["operations", "Operations"]] : [])];
  return html`<aside class="sidebar">
    <header class="bar">
      <span class="brand"><img src="_inspector/static/icon.svg" alt="" />turnlog</span>
      <a class="button" href="#" title="New chat (n)">New chat</a>
    </header>
    <nav class="pages" aria-label="Pages">
      ${pages.map(([page, name]) => html`<a href=${href({ page })} aria-current=${route.page === page}>${name}</a>`)}
    </nav>
    <input id="search" type="search" placeholder="Search" title="Search titles and messages (/)"
      aria-label="Search conversations" maxlength="1000" value=${search}
      onInput=${(event) => setSearch(event.target.value)} />
    <nav class="conversations" aria-label="Conversations">
      <${Loaded} from=${first}>
        ${(page) =>
          page.items.length
            ? html`<${Page} ...${{ page, path, search, me, user, route }} />`
            : html`<p class="hint">${search ? "No title or message matches." : "No conversations yet."}</p>`}
      <//>
    </nav>
    <footer>
      <span class="clip" title="${me.tenantId} / ${me.userId}">
        ${me.tenantId} / <b>${me.userId}</b>${me.admin && " · operator"}
      </span>
      <div><${Theme} />${token.get() && html`<button class="quiet" onClick=${onSignOut}>Sign out</button>`}</div>
    </footer>
  </aside>`;
}

function Page({ page, ...shared }) {
  const { me, user, route, search } = shared;
  const links = page.items.map(({ streamId, userId = me.userId, title, turns, updatedAt, forkedFrom }) => {
    const link = href({ stream: streamId, user: userId === me.userId ? null : userId });
    const facts = [me.admin && userId, count(turns, "turn"), forkedFrom && "fork"].filter(Boolean);
    return html`<a key=${link} href=${link} aria-current=${streamId === route.stream && userId === user}>
      <span class="clip" dir="auto">${title || "Untitled"}</span>
      <time title=${moment(updatedAt)}>${ago(updatedAt)}</time>
      <small class="clip">${facts.join(" · ")}</small>
    </a>`;
  });
  const before = page.nextCursor;
  return html`${links}${before != null && html`<${More} key="${before} ${search}" before=${before} ...${shared} />`}`;
}

function More({ before, ...shared }) {
  const [page, setPage] = useState();
  const action = useAction();
  if (page) return html`<${Page} page=${page} ...${shared} />`;
  const load = async () => setPage(await get(shared.path, { search: shared.search.trim(), before }));
  return html`<${Problem} error=${action.error} />
    <button class="quiet" disabled=${action.busy} onClick=${() => action.run(load)}>Older conversations</button>`;
}

function Theme() {
  const { dataset } = document.documentElement;
  const [theme, setTheme] = useState(dataset.theme);
  function next() {
    dataset.theme = THEMES[(THEMES.indexOf(theme) + 1) % THEMES.length];
    localStorage.setItem("turnlog.theme", dataset.theme);
    setTheme(dataset.theme);
  }
  return html`<button class="quiet" onClick=${next}>Theme: ${theme}</button>`;
}
