// One conversation: its chat, and beside it the turn that is being inspected.
import { get, internal } from "../lib/api.js";
import { count } from "../lib/format.js";
import { useAction, useLoad, useWindowEvent } from "../lib/hooks.js";
import { fromEvents, unfinished } from "../lib/turns.js";
import { go } from "../lib/route.js";
import { html, useEffect, useLayoutEffect, useState } from "../lib/view.js";
import { Empty, Problem } from "../lib/widgets.js";
import { useEvents } from "../turn/log.js";
import { Panel } from "../turn/panel.js";
import { useActions } from "./actions.js";
import { useAddress } from "./address.js";
import { Composer } from "./composer.js";
import { canBeSent, draftAt, pathOf } from "./draft.js";
import { offerMessageBox } from "./focus.js";
import { useHistory } from "./history.js";
import { around, usePlace } from "./place.js";
import { whatIsGone } from "./steps.js";
import { Stop } from "./stop.js";
import { Transcript } from "./transcript.js";
import { Turn } from "./turn.js";

// Each asks the server about itself, and those further back in a queue have nothing to tell.
const MOST_WATCHED = 2;
const POLL_MS = 3000;
const ASIDE = {
  replaced: "This is an earlier version, which is no longer part of the conversation.",
  detached: "This turn ran beside the conversation, and is not part of it.",
};

export function Conversation({ me, user, route, menu, becomes, onChange }) {
  const { stream } = route;
  const own = user === me.userId;
  const history = useHistory(stream, own ? null : user, onChange);
  const address = useAddress(route, user, history);
  const { panelOpen, latest, inspected, version, rewind, togglePanel, backToNow } = address;
  const wanted = (!version && route.message) || route.turn;
  const place = usePlace(history, user, wanted);
  const actions = useActions({ me, history, panelOpen, becomes, onChange });
  const [steps, setSteps] = useState([]);
  const stopping = useAction();

  const isChild = Boolean(place.data?.turn) && place.data.entry !== place.data.turn;
  const isUnlisted = isChild || place.data?.standing === "detached";
  const isFound = history.about && !(wanted === route.turn && place.error);
  const log = useEvents(isFound && (panelOpen || isUnlisted) ? inspected : null);
  const events = version ? log.events.filter((event) => event.version <= version) : log.events;
  const end = log.events.at(-1);
  useLayoutEffect(() => void (end?.type === "message_end" && version > end.version && rewind(null)), [end, version]);

  const logged = (version || isUnlisted) && events.length > 0 && fromEvents(inspected, events);
  let turns = around(history.turns, place.data);
  const rewoundAt = version ? turns.findIndex(({ id }) => id === (place.data?.entry ?? inspected)) : -1;
  if (rewoundAt >= 0) turns = turns.slice(0, rewoundAt + 1);
  if (logged && !isChild) turns = turns.map((it) => (it.id === inspected ? { ...logged, aside: it.aside } : it));

  const running = history.turns.filter(unfinished);
  // With a second unfinished turn in sight, this button would not say which one it stops.
  const sole = running.length === 1 && !version && turns.includes(running[0]) && !(logged && unfinished(logged));
  const stop =
    sole &&
    html`<${Stop} turn=${running[0]} isLast=${running[0] === turns.at(-1)}
      isInspected=${panelOpen && running[0].id === inspected}
      onStop=${() => (offerMessageBox(), stopping.run(() => actions.stop(running[0].id)))} />`;
  const waitingCalls = useWaitingCalls(own && running[0]);
  const toggleStep = (step) =>
    setSteps((old) => (old.some(({ id }) => id === step.id) ? old.filter(({ id }) => id !== step.id) : [...old, step]));

  const title = titleOf(history);
  useEffect(() => {
    document.title = title ? `${title} · turnlog` : "turnlog";
    return () => (document.title = "turnlog");
  }, [title]);

  const { editing } = actions;
  const editedAt = editing ? history.turns.findIndex(({ id }) => id === editing.id) : -1;
  const leaving = editedAt < 0 ? [] : history.turns.slice(editedAt);
  function dropSteps(kept) {
    // An edit takes the strategy back too, so a step that has gone since will be there again.
    if (editing) return;
    const draft = draftAt(pathOf(me, stream));
    draft.write({ steps: kept });
    draft.complain(whatIsGone(steps.filter((step) => !kept.includes(step))));
  }
  // A message would start another conversation under the same id.
  const isMissing = history.deleted || (!history.about && history.error?.status === 404);
  const showPanel = panelOpen && isFound;
  const shared = { me, actions, customer: own ? null : user, past: Boolean(version), offline: Boolean(history.broken) };
  const drawTurn = (turn) =>
    html`<${Turn} key=${turn.key} turn=${turn} ...${shared} last=${turn === history.turns.at(-1)}
      inspected=${showPanel && turn.id === inspected}
      found=${turn.key === route.message || (!showPanel && turn.id === wanted)}
      leaving=${leaving.includes(turn)} watched=${running.slice(0, MOST_WATCHED).includes(turn)}>
      ${
        isChild &&
        logged &&
        turn.id === place.data.entry &&
        html`<${Turn} key=${logged.key} turn=${logged} ...${shared} inspected=${showPanel} watched />`
      }
    <//>`;
  const banner = (text, label, onClick) =>
    html`<div class="rewound" role="status"><span>${text}</span><button onClick=${onClick}>${label}</button></div>`;
  const isArriving = wanted === history.expected;
  const loading = (place.pending && !isArriving) || (version && !events.length && !log.error && !place.error);

  return html`<div class="workspace ${showPanel ? "with-panel" : ""}">
    <main class="chat">
      <header class="bar">
        ${menu}<h1 class="clip grow" dir="auto">${title}</h1>
        ${
          history.about &&
          html`<button class="quiet" aria-pressed=${panelOpen} onClick=${togglePanel}>
          Details
        </button>`
        }
      </header>
      ${version && events.length > 0 && banner(asOf(events.at(-1)), "Back to now", () => rewind(null))}
      ${!version && place.data?.branch && banner(ASIDE[place.data.standing], "Back to the conversation", backToNow)}
      ${
        place.error &&
        history.about &&
        html`<div class="problem" role="alert">
          <span>${place.error.message}</span>
          ${
            place.error.passing
              ? html`<button onClick=${place.reload}>Try again</button>`
              : html`<button onClick=${backToNow}>Show the latest</button>`
          }
        </div>`
      }
      <${Transcript} ...${{ history, turns, drawTurn }} wanted=${wanted === address.filledIn ? null : wanted}
        leftOut=${place.data?.leftOut} sent=${history.expected}
        instead=${insteadOfTurns(history, turns, loading, user)} />
      ${
        history.about &&
        history.broken &&
        html`<p class="offline" role="status">
          ${history.broken.message} New messages will appear once the page has reconnected.
        </p>`
      }
      <${Problem} error=${history.about && !history.broken && history.error} retry=${() => history.catchUp()} />
      <${Problem} error=${running.length > 0 && stopping.error} />
      ${
        editing &&
        !isMissing &&
        html`<p class="leaving-note" role="status">${whatLeaves(editing, leaving, history)}</p>`
      }
      ${own && isMissing && html`<${StartAfresh} ...${{ me, stream }} />`}
      ${
        own
          ? !isMissing &&
            html`<${Composer} key="composer" ...${{ me, stream, steps, setSteps, stop, waitingCalls, actions }} />`
          : history.about &&
            html`<div class="read-only">
              <span class="clip">You are reading <b>${user}</b>'s conversation.</span>
              ${stop}
            </div>`
      }
    </main>
    ${
      showPanel &&
      html`<${Panel} id=${inspected} tab=${route.tab}
        isLatest=${inspected === latest || inspected === history.turns.findLast(({ id }) => id)?.id}
        rating=${ratingOf(history.turns.find(({ id }) => id === inspected))}
        ...${{ me, own, stream, route, log, events, version, rewind, steps, toggleStep }} setSteps=${dropSteps} />`
    }
  </div>`;
}

function StartAfresh({ me, stream }) {
  const draft = draftAt(pathOf(me, stream));
  const hasDraft = canBeSent(draft.box) || draft.held.length > 0;
  function start() {
    for (const message of draft.held.toReversed()) draft.putBack(message);
    draft.write({ steps: [] });
    draft.handTo(draftAt(pathOf(me)));
    go({});
  }
  return html`<div class="read-only">
    <span>No message can be sent here.</span>
    <button onClick=${start}>${hasDraft ? "Take your draft to a new chat" : "Start a new chat"}</button>
  </div>`;
}

const asOf = ({ version, type }) => html`As of event ${version}, <code>${type}</code>`;

/** It changes when the rating or its comment does. */
const ratingOf = (turn) => turn?.rating && `${turn.rating} ${turn.ratingComment ?? ""}`;

function titleOf({ stream, about, deleted }) {
  if (deleted) return "Deleted";
  return stream ? about && (about.title || "Untitled") : "New chat";
}

function insteadOfTurns(history, turns, loading, user) {
  const { stream, about, deleted, error } = history;
  if (deleted) return html`<div role="status" class="empty"><h3>This conversation was deleted</h3></div>`;
  if (loading || (stream && !about && !error)) return html`<p class="loading" role="status">Loading…</p>`;
  if (stream && !about) {
    const refused = error.status === 403 && new Error(`Only ${user} and operators can open ${user}'s conversations.`);
    return html`<${Problem} error=${refused || error} retry=${error.passing && (() => history.catchUp())} />`;
  }
  if (turns.length) return null;
  return html`<${Empty} title="Ask something">
    Each turn is logged as it happens. Once it starts, its timeline, events and exact requests are under Details.
  <//>`;
}

function whatLeaves({ isGone }, [edited, ...later], { loaded }) {
  if (isGone) return "The message that you are editing is no longer in this conversation.";
  const replaced = "Sending replaces this message and its answer";
  if (!edited) return `${replaced}, and all later turns will leave the conversation.`;
  if (!later.length) return `${replaced}.`;
  const added = later.filter(({ id }) => !id).length;
  const kinds = [
    added < later.length && count(later.length - added, "later turn"),
    added && count(added, "added message"),
  ];
  const atLeast = loaded.island?.turns.includes(edited) ? "at least " : "";
  return `${replaced}, and ${atLeast}${kinds.filter(Boolean).join(" and ")} will leave the conversation.`;
}

/**
 * The names of the calls that a new message would deny. Whether one does is its tool's choice, which no event tells.
 * Nor does one tell of a decision until a worker takes the turn up, so this keeps asking.
 */
function useWaitingCalls(turn) {
  const waits = (call) => !call.outcome && (call.approval === "pending" || (call.pending && call.pending !== "child"));
  const calls = turn ? turn.calls.filter(waits) : [];
  const load = async (signal) => (calls.length ? get(internal`/turns/${turn.id}/denied-by-a-message`, {}, signal) : []);
  const every = calls.length ? POLL_MS : 0;
  const { data, reload } = useLoad(load, [turn?.id, calls.map(({ id }) => id).join()], { every, keep: true });
  useWindowEvent("decided", reload);
  return calls.filter(({ id }) => data?.includes(id)).map(({ name }) => name);
}
