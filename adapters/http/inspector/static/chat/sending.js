// Joins the message box to its conversation's draft, and the draft to the chat's `send`.
import { randomId } from "../lib/api.js";
import { splitSelection } from "../lib/turns.js";
import { useLayoutEffect, useMemo, useRef, useState } from "../lib/view.js";
import { canBeSent, draftAt, keptEdits, pathOf } from "./draft.js";
import { isLost } from "./files.js";
import { spansIn } from "./mentions.js";

/** The draft that the box shows: the conversation's own, or that of the message being edited. */
export function useDraft({ me, stream, editing, send, cancelEdit, model }) {
  const [, redraw] = useState();
  const path = pathOf(me, stream);
  // The box is made anew for each conversation. Only a new chat's stays, when its first message gives it an id.
  const visit = useMemo(() => ({ id: randomId(), stream, draft: draftAt(path) }), []);
  useLayoutEffect(() => {
    visit.stream = stream;
    visit.draft.moveTo(path);
  }, [stream]);
  const own = visit.draft;
  // Whoever has left and come back no longer types for the fork that they asked for.
  useLayoutEffect(() => void (own.forFork = null), []);
  const edit = useMemo(() => editing && draftAt([...path, editing.id], contentOf(editing)), [editing?.id]);
  // While an edit is on its way, what is typed belongs to the next message.
  const draft = edit && !edit.queue.length ? edit : own;
  const latest = useRef();
  latest.current = editing;

  useLayoutEffect(() => {
    const shown = [own, edit].filter(Boolean);
    const changed = () => redraw({});
    for (const each of shown) each.onChange = changed;
    return () => shown.forEach((each) => each.onChange === changed && (each.onChange = null));
  }, [own, edit]);

  async function sendNew(message) {
    // Sent now, it would follow the old message, and leave with it when the edit is tried again.
    const editFailure = await visit.edited;
    if (editFailure) throw new Error(editFailure);
    const id = await send({ ...message, editing: null });
    visit.stream ??= id;
    return id;
  }

  function sendEdit() {
    const leave = () => latest.current?.id === editing.id && cancelEdit();
    const sent = async (message) => {
      const id = await send({ ...message, editing });
      edit.forget();
      leave();
      return id;
    };
    const { text } = own.box;
    visit.edited = edit.submit(model, { stream }, sent).then(() => {
      visit.edited = null;
      const hasGoneOn = own.box.text !== text || own.queue.length > 0 || !edit.onChange;
      if (!edit.error || !hasGoneOn) return null;
      // Back in the box, the edit would take the keys that are meant for the next message.
      leave();
      own.complain(`Your edit is kept under its message's Edit button. ${edit.error}`);
      return own.error;
    });
  }

  // An edit whose answer was lost may itself be what took the message away, and is safe to send again.
  const isStale = draft === edit && editing.isGone && !edit.box.tried?.isRepeat;
  const canSend = () => canBeSent(draft.box) && !draft.box.files.some(isLost) && !isStale;

  function submit() {
    if (!canSend()) return;
    if (draft === edit) sendEdit();
    else own.submit(model, { stream: visit.stream, visit: visit.id }, sendNew);
  }

  const retry = (message) => own.retry(message, { stream: message.stream ?? visit.stream, visit: visit.id }, sendNew);
  const sending = own.queue.length + (own.forFork?.length ?? 0) + (edit?.queue.length ?? 0);
  const kept = stream && !editing ? keptEdits(path) : [];
  const discard = (edit) => (edit.forget(), redraw({}));
  return { draft, own, isEdit: draft === edit, sending, canSend: canSend(), submit, retry, kept, discard };
}

function contentOf({ text: message, mentions = [], attachments = [] }) {
  const { text, steps: names } = splitSelection(message);
  const steps = names.length ? JSON.parse(message.slice(message.indexOf("{")).split("\n", 1)[0]).nodes : [];
  const named = mentions.map(({ type, id, displayName }) => ({ type, id, displayName, label: displayName }));
  const standing = spansIn(text, named).map(({ mention }) => mention);
  return {
    text,
    steps,
    picked: named.map((mention) => (standing.includes(mention) ? mention : { ...mention, label: null })),
    files: attachments.map(({ attachmentId, name, size }) => ({ id: randomId(), attachmentId, name, size })),
  };
}

/** The Strategy tab shows and changes the selection, and the draft keeps it. */
export function useSelectedSteps(draft, steps, setSteps) {
  const seen = useRef(steps);
  useLayoutEffect(() => {
    if (steps !== seen.current && steps !== draft.box.steps) draft.write({ steps });
    seen.current = steps;
  }, [steps]);
  useLayoutEffect(() => void setSteps(draft.box.steps), [draft.box.steps]);
}
