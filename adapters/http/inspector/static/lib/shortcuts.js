// Single-key shortcuts that typing can't set off by accident.
import { useWindowEvent } from "./hooks.js";
import { useRef } from "./view.js";

const FIELDS = "textarea, select, input";
const AT_WORK = "button, summary, label, input, textarea, select, form, .approval, .workspace";

/**
 * Whoever has just used a control or the chat goes on with a message, even if that control has lost the focus since.
 * So `letters` act only after Escape, a link or a click elsewhere, and `signs`, which begin no message, unless typing
 * is under way. Any other character calls `onTyping`.
 */
export function useShortcuts({ letters, signs, onTyping }) {
  const { current: armed } = useRef({ letters: true, signs: true });
  const used = ({ target }) => Object.assign(armed, { letters: !target.closest?.(AT_WORK), signs: true });
  useWindowEvent("pointerdown", used);
  useWindowEvent("focusin", used);
  useWindowEvent("keydown", (event) => {
    const { key = "", target } = event;
    if (key === "Escape") Object.assign(armed, { letters: true, signs: true });
    if (event.ctrlKey || event.metaKey || event.altKey || event.defaultPrevented || target.matches(FIELDS)) return;
    if ([...key].length !== 1 || key === " ") return;
    const action = (armed.signs && signs[key]) || (armed.letters && letters[key]);
    Object.assign(armed, { letters: false, signs: Boolean(action) });
    if (action) event.preventDefault();
    (action || onTyping)();
  });
}
