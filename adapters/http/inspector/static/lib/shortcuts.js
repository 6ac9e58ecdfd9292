// Single-key shortcuts that typing can't set off by accident.
import { useWindowEvent } from "./hooks.js";
import { useRef } from "./view.js";

const FIELDS = "textarea, select, input";
const AT_WORK = "button, summary, label, input, textarea, select, form, .approval, .workspace";

/**
 * Whoever has just used a control or the chat goes on with a message, even if that control has lost the focus since.
 * So `letters` act only after Escape, a link or a click elsewhere. Other typing calls `onTyping`, and `signs` always act.
 */
export function useShortcuts({ letters, signs, onTyping }) {
  const armed = useRef(true);
  const used = ({ target }) => (armed.current = !target.closest?.(AT_WORK));
  useWindowEvent("pointerdown", used);
  useWindowEvent("focusin", used);
  useWindowEvent("keydown", (event) => {
    const { key, target } = event;
    if (key === "Escape") armed.current = true;
    if (event.ctrlKey || event.metaKey || event.altKey || event.defaultPrevented || target.matches(FIELDS)) return;
    if ([...key].length > 1 || key === " ") return;
    const action = signs[key] ?? (armed.current && letters[key]);
    armed.current = false;
    if (action) event.preventDefault();
    (action || onTyping)();
  });
}
