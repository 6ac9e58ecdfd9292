// Signing in, and the frame around the pages.
import { Conversation } from "./chat/conversation.js";
import { api, get, token } from "./lib/api.js";
import { useWindowEvent } from "./lib/hooks.js";
import { go, takeToken, useRoute } from "./lib/route.js";
import { html, render, useState } from "./lib/view.js";
import { Guard } from "./lib/widgets.js";
import { Operations } from "./pages/operations.js";
import { Sidebar } from "./pages/sidebar.js";
import { SignIn } from "./pages/sign-in.js";
import { Usage } from "./pages/usage.js";

const root = document.getElementById("root");

function Shell({ me }) {
  const route = useRoute();
  const [changes, setChanges] = useState(0);
  const [drawer, setDrawer] = useState(false);
  const changed = () => setChanges((count) => count + 1);
  useWindowEvent("focus", changed);
  useWindowEvent("hashchange", () => setDrawer(false));
  useWindowEvent("keydown", (event) => {
    if (event.key === "Escape") setDrawer(false);
    if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, textarea, select")) return;
    const action = {
      "/": () => (setDrawer(true), setTimeout(() => document.getElementById("search").focus())),
      n: () => go({}),
      m: () => document.getElementById("message")?.focus(),
    }[event.key];
    if (action) event.preventDefault();
    action?.();
  });

  const menu = html`<button class="menu quiet" aria-label="Menu" onClick=${() => setDrawer(true)}>☰</button>`;
  const user = route.user ?? me.userId;
  let page = html`<${Conversation} ...${{ me, user, route, menu }} onChange=${changed} />`;
  if (route.page === "usage") page = html`<${Usage} ...${{ me, menu }} />`;
  if (route.page === "operations" && me.admin) page = html`<${Operations} ...${{ me, menu }} />`;
  return html`<div class="shell ${drawer ? "drawer-open" : ""}">
    <${Sidebar} ...${{ me, user, route, changes }} onSignOut=${() => signOut()} />
    <div class="backdrop" onClick=${() => setDrawer(false)}></div>
    <${Guard} key=${JSON.stringify([route.page, user, route.stream])}>${page}<//>
  </div>`;
}

/** With no token this still asks, since a cookie may sign the page in. */
async function signIn() {
  try {
    const me = await get(api`/me`);
    render(html`<${Shell} key=${token.get()} me=${me} />`, root);
  } catch (error) {
    if (error.status !== 401) askForToken(error, signIn);
  }
}

function signOut(error) {
  const hadToken = token.get();
  token.forget();
  askForToken(hadToken ? error : null);
}

function askForToken(error, retry) {
  render(html`<${SignIn} ...${{ error, retry }} onToken=${(given) => (token.set(given), signIn())} />`, root);
}

addEventListener("signedout", (event) => (token.get() || !root.querySelector(".sign-in")) && signOut(event.detail));
addEventListener("hashchange", () => takeToken() && signIn());
document.documentElement.dataset.theme = localStorage.getItem("turnlog.theme") ?? "auto";
takeToken();
signIn();
