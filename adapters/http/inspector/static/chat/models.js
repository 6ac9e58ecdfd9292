// Which model answers a conversation's next message: the one that was picked here, or else the one that it has.
import { unfinished } from "../lib/turns.js";
import { html, useState } from "../lib/view.js";

const FOR_NEW_CHATS = "turnlog.model";

/** A pattern such as `openai/*` allows models, but is not one. */
const modelsOf = (me) => me.models.filter((name) => !name.includes("*"));
const escaped = (text) => text.replace(/[^\w]/g, "\\$&");
const allows = (me, name) => me.models.some((it) => RegExp(`^${it.split("*").map(escaped).join(".*")}$`).test(name));
/** A conversation does not keep a model that never answered. */
const setsModel = (turn) =>
  turn.model && (unfinished(turn) || turn.status === "completed" || turn.answer || turn.calls.length);

/** `picked` is a name, "default", or null to leave the conversation its model. `shown` is null if there's no choice. */
export function useModel(me, history) {
  const [, redraw] = useState();
  const { stream, turns, about } = history;
  const names = modelsOf(me);
  const nameOf = (stream) => `${FOR_NEW_CHATS} ${JSON.stringify([me.tenantId, me.userId, stream])}`;
  const latest = turns.findLast(setsModel);
  const kept = latest?.model ?? about?.modelId;

  /** A choice that has been sent gives way when a later turn has another model. */
  function choice() {
    if (!stream) return names.find((name) => name === sessionStorage.getItem(FOR_NEW_CHATS)) ?? "default";
    const { model, sentIn } = JSON.parse(sessionStorage.getItem(nameOf(stream))) ?? {};
    if (model !== "default" && !names.includes(model)) return null;
    if (!sentIn || !latest || model === kept) return model;
    const place = turns.findIndex(({ id }) => id === sentIn);
    if (place < 0) return sentIn === history.expected ? model : null;
    return place > turns.indexOf(latest) || turns[place].model === kept ? model : null;
  }

  const picked = names.length < 2 ? null : choice();
  const shown = names.length < 2 ? null : (picked ?? kept ?? "default");
  return {
    picked,
    shown,
    names: [...new Set([...names, kept, shown])].filter((name) => name && name !== "default"),
    /** A turn that is asked again would otherwise have the model that it had. */
    insteadOf: (id) => (shown && shown !== turns.find((it) => it.id === id)?.model && allows(me, shown) ? shown : null),
    pick(model) {
      sessionStorage.setItem(FOR_NEW_CHATS, model);
      if (stream) sessionStorage.setItem(nameOf(stream), JSON.stringify({ model }));
      redraw({});
    },
    wasSent(model, to, sentIn) {
      const since = JSON.parse(sessionStorage.getItem(nameOf(to)));
      const wasPickedSince = since && !since.sentIn && since.model !== model;
      if (model && !wasPickedSince) sessionStorage.setItem(nameOf(to), JSON.stringify({ model, sentIn }));
    },
  };
}

export function forgetModels() {
  for (const name of Object.keys(sessionStorage)) if (name.startsWith(FOR_NEW_CHATS)) sessionStorage.removeItem(name);
}

export function Models({ shown, names, pick }) {
  return html`<select aria-label="Model" value=${shown} onChange=${({ target }) => pick(target.value)}>
    <option value="default">Default model</option>
    ${names.map((name) => html`<option value=${name}>${name}</option>`)}
  </select>`;
}
