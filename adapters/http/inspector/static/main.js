// Signing in, and the frame around the pages.
import { Conversation } from "./chat/conversation.js";
import { forgetDrafts } from "./chat/draft.js";
import { focusMessageBox } from "./chat/focus.js";
import { forgetModels } from "./chat/models.js";
import { api, get, token } from "./lib/api.js";
import { useWindowEvent } from "./lib/hooks.js";
import { currentRoute, go, redirect, takeToken, useRoute } from "./lib/route.js";
import { useShortcuts } from "./lib/shortcuts.js";
import { html, render, useRef, useState } from "./lib/view.js";
import { Guard } from "./lib/widgets.js";
import { Locate } from "./pages/locate.js";
import { Operations } from "./pages/operations.js";
import { Sidebar } from "./pages/sidebar.js";
import { SignIn } from "./pages/sign-in.js";
import { Usage } from "./pages/usage.js";

const root = document.getElementById("root");

function Shell({ me }) {
  const route = useRoute();
  const user = (route.stream && route.user) || me.userId;
  const [changes, setChanges] = useState(0);
  const [drawer, setDrawer] = useState(false);
  const [key, becomes, renew] = usePageKey(route.page, user, route.stream);
  const changed = () => setChanges((count) => count + 1);
  useWindowEvent("focus", changed);
  useWindowEvent("reachable", changed);
  useWindowEvent("hashchange", () => setDrawer(false));
  // A link to what is already open changes no address.
  useWindowEvent("click", ({ target }) => target.closest?.(".sidebar a") && setDrawer(false));
  useWindowEvent("keydown", ({ key }) => key === "Escape" && setDrawer(false));
  // A new chat whose first message is on its way has the address of the next one.
  const newChat = () => currentRoute().stream || currentRoute().page || renew();
  useWindowEvent("click", (event) => {
    const opensHere = !(event.ctrlKey || event.metaKey || event.shiftKey);
    if (opensHere && event.target.closest?.('a[href="#"]')) newChat();
  });
  useShortcuts({
    signs: { "/": () => (setDrawer(true), setTimeout(() => document.getElementById("search").focus())) },
    letters: { n: () => (setDrawer(false), newChat(), go({}), focusMessageBox()), m: focusMessageBox },
    onTyping: focusMessageBox,
  });

  const menu = html`<button class="menu quiet" aria-label="Menu" onClick=${() => setDrawer(true)}>☰</button>`;
  const wanted = route.id || (!route.stream && !route.page && (route.turn || route.message));
  let page = html`<${Conversation} ...${{ me, user, route, menu, becomes }} onChange=${changed} />`;
  if (route.page === "usage") page = html`<${Usage} ...${{ me, menu, route }} />`;
  if (route.page === "operations") page = html`<${me.admin ? Operations : ForOperators} ...${{ me, menu, route }} />`;
  if (wanted) page = html`<${Locate} ...${{ wanted, route, menu }} />`;
  return html`<div class="shell ${drawer ? "drawer-open" : ""}">
    <${Sidebar} ...${{ me, user, route, changes }} onSignOut=${signOut} />
    <div class="backdrop" onClick=${() => setDrawer(false)}></div>
    <${Guard} key=${key}>${page}<//>
  </div>`;
}

/** A key that changes with the page, unless a new chat has said which conversation it `becomes`, and on `renew`. */
function usePageKey(page, user, stream) {
  const nameOf = (stream) => JSON.stringify([page, user, stream]);
  const { current: last } = useRef({ key: 0 });
  const [, redraw] = useState();
  if (last.name !== nameOf(stream)) {
    Object.assign(last, { key: last.key + (last.next !== nameOf(stream)), name: nameOf(stream), next: null });
  }
  return [last.key, (stream) => (last.next = nameOf(stream)), () => redraw((last.key += 1))];
}

function ForOperators({ menu }) {
  return html`<main class="page">
    <header class="bar">${menu}<h1>Operations</h1></header>
    <p class="hint" role="alert">
      This page is for operators. Sign in with a token from <code>turnlog token --admin</code>.
    </p>
  </main>`;
}

/** With no token this still asks, since a cookie may sign the page in. */
async function signIn() {
  const given = token.get();
  try {
    const me = await get(api`/me`);
    if (given === token.get()) render(html`<${Shell} key=${given} me=${me} />`, root);
  } catch (error) {
    if (error.status !== 401) askForToken(error, signIn);
  }
}

/** Leaves nothing for the next person at this tab. */
function signOut() {
  loseToken();
  forgetDrafts();
  forgetModels();
  redirect({});
}

/** The address and the drafts stay, since whoever's token ran out will want them back. */
function loseToken(error) {
  const hadToken = token.get();
  token.forget();
  askForToken(hadToken ? error : null);
}

function askForToken(error, retry) {
  render(html`<${SignIn} ...${{ error, retry }} onToken=${(given) => (token.set(given), signIn())} />`, root);
}

addEventListener("signedout", (event) => (token.get() || !root.querySelector(".sign-in")) && loseToken(event.detail));
addEventListener("hashchange", () => {
  if (!currentRoute().token) return;
  // The last user's page would write its own user and turn into the link's address.
  render(null, root);
  takeToken();
  signIn();
});
document.documentElement.dataset.theme = localStorage.getItem("turnlog.theme") ?? "auto";
takeToken();
signIn();
