// The pages, and the conversations with their search.
import { hasRoomForDetails } from "../chat/address.js";
import { api, get, internal, token } from "../lib/api.js";
import { ago, count, moment } from "../lib/format.js";
import { once, useLoad } from "../lib/hooks.js";
import { amend, href } from "../lib/route.js";
import { html, useEffect, useLayoutEffect, useRef, useState } from "../lib/view.js";
import { Loaded } from "../lib/widgets.js";
import { pieces } from "../lib/words.js";

const THEMES = ["auto", "light", "dark"];
const PAGE = 50;
const LARGEST_PAGE = 500;
const POLL_MS = 10_000;
const TYPING_MS = 200;
const LEAD_IN = 24;

export function Sidebar({ me, user, route, changes, onSignOut }) {
  const q = route.q ?? "";
  const pages = [["usage", "Usage"], ...(me.admin ? [["operations", "Operations"]] : [])];
  return html`<aside class="sidebar">
    <header class="bar">
      <span class="brand"><img src="_inspector/static/icon.svg" alt="" />turnlog</span>
      <a class="button" href="#" title="New chat (n)">New chat</a>
    </header>
    <nav class="pages" aria-label="Pages">
      ${pages.map(([page, name]) => html`<a href=${href({ page, q })} aria-current=${route.page === page}>${name}</a>`)}
    </nav>
    <${Search} q=${q} />
    <${Conversations} key=${q.trim()} ...${{ me, user, route, changes }} search=${q.trim()} />
    <footer>
      <span class="clip" title="${me.tenantId} / ${me.userId}">
        ${me.tenantId} / <b>${me.userId}</b>${me.admin && " · operator"}
      </span>
      <div><${Theme} />${token.get() && html`<button class="quiet" onClick=${onSignOut}>Sign out</button>`}</div>
    </footer>
  </aside>`;
}

/** The address holds the search. It follows the field after a pause, and the field follows Back and links. */
function Search({ q }) {
  const [text, setText] = useState(q);
  const written = useRef(q);
  useLayoutEffect(() => {
    if (q !== written.current) setText((written.current = q));
  }, [q]);
  useEffect(() => {
    if (text === written.current) return;
    const timer = setTimeout(() => amend({ q: (written.current = text) }), text ? TYPING_MS : 0);
    return () => clearTimeout(timer);
  }, [text]);
  return html`<input id="search" type="search" placeholder="Search" title="Search titles and messages (/)" dir="auto"
    aria-label="Search conversations" maxlength="1000" value=${text}
    onInput=${({ target }) => setText(target.value)} />`;
}

function Conversations({ me, user, route, changes, search }) {
  const [wanted, setWanted] = useState(PAGE);
  const path = me.admin ? internal`/streams` : api`/streams`;
  // All that is listed is read again each time, so older pages change with the first. A search is too dear to poll.
  const list = useLoad((signal) => newest(path, search, wanted, signal), [wanted, changes], {
    keep: true,
    every: search ? 0 : POLL_MS,
  });
  const row = (found) =>
    html`<${Row} key=${JSON.stringify([found.userId, found.streamId])} ...${{ found, me, user, route, search }} />`;
  const rows = ({ items, hasMore }) =>
    html`${items.map(row)}
      ${!items.length && html`<p class="hint">${search ? "No title or message matches." : "No conversations yet."}</p>`}
      ${
        hasMore &&
        html`<button class="quiet" onClick=${once(() => setWanted(items.length + PAGE))}>Older conversations</button>`
      }`;
  return html`<nav class="conversations" aria-label="Conversations"><${Loaded} from=${list}>${rows}<//></nav>`;
}

async function newest(path, search, wanted, signal) {
  const items = [];
  let before;
  do {
    const limit = Math.min(wanted - items.length, LARGEST_PAGE);
    const page = await get(path, { search, before, limit }, signal);
    items.push(...page.items);
    before = page.nextCursor;
  } while (before != null && items.length < wanted);
  return { items, hasMore: before != null };
}

function Row({ found, me, user, route, search }) {
  const { streamId, userId = me.userId, title, turns, createdAt, updatedAt, forkedFrom, branch, match } = found;
  // A regenerate repeats a message, and then only its time tells a fork from its parent and its siblings.
  const ownPart = branch && branch !== title ? branch : moment(createdAt);
  const hit = match?.operationId ? { turn: match.operationId } : { message: match?.messageId };
  // On a narrow screen a turn's details would cover what was found.
  const details = hit.turn && !hasRoomForDetails() ? 0 : null;
  const link = href({ user: userId, stream: streamId, ...hit, details, q: route.q });
  const saysNoMore = match?.excerpt === title && title.length <= LEAD_IN;
  const excerpt = saysNoMore ? null : match?.excerpt;
  const isOpen = !route.page && streamId === route.stream && userId === user;
  return html`<a href=${link} aria-current=${isOpen}>
    <span class="clip" dir="auto" title=${title}>${title ? marked(pieces(title, search)) : "Untitled"}</span>
    <time title=${moment(updatedAt)}>${ago(updatedAt)}</time>
    ${forkedFrom && html`<small class="branch clip" title=${branch}>↳ <bdi>${ownPart}</bdi></small>`}
    ${excerpt && html`<small class="excerpt" dir="auto">${marked(nearTheHit(pieces(excerpt, search)))}</small>`}
    <small class="facts">
      ${me.admin && html`<bdi class="clip" title=${userId}>${userId}</bdi>`}
      <span>${me.admin && " · "}${count(turns, "turn")}${forkedFrom && " · fork"}</span>
    </small>
  </a>`;
}

const marked = (runs) => runs.map(({ text, found }) => (found ? html`<mark>${text}</mark>` : text));

/** A row has room for three short lines, and the first word that was found must be on them. */
function nearTheHit([first, ...rest]) {
  const letters = [...first.text];
  if (first.found || !rest.length || letters.length <= LEAD_IN) return [first, ...rest];
  return [{ text: `…${letters.slice(-LEAD_IN).join("").replace(/^\S*\s/, "")}` }, ...rest];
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
