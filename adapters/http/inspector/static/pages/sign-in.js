import { html } from "../lib/view.js";
import { Problem } from "../lib/widgets.js";

export function SignIn({ error, retry, onToken }) {
  function submit(event) {
    event.preventDefault();
    onToken(event.currentTarget.elements.token.value.trim());
  }
  return html`<main class="sign-in">
    <h1 class="brand"><img src="_inspector/static/icon.svg" alt="" />turnlog</h1>
    <form onSubmit=${submit}>
      <label for="token">Token</label>
      <input id="token" type="password" autocomplete="off" required autofocus
        pattern="\\s*[!-~]+\\s*" title="A token is one word of ASCII letters, digits and punctuation." />
      <button class="primary">Sign in</button>
    </form>
    <${Problem} ...${{ error, retry }} />
    <p>Make one on the server with <code>turnlog token</code>. Add <code>--admin</code> to see all of a tenant.</p>
  </main>`;
}
