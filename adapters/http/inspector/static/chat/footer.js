// Below a turn: how it stands, what it cost, and what can be done with it.
import { get, internal } from "../lib/api.js";
import { cost, tokens } from "../lib/format.js";
import { useLoad } from "../lib/hooks.js";
import { unfinished } from "../lib/turns.js";
import { html } from "../lib/view.js";
import { Badge } from "../lib/widgets.js";
import { CopyIcon, IconButton } from "./icons.js";
import { versionsAt } from "./place.js";
import { Thumbs } from "./rating.js";

const QUIET_SECONDS = 3;
const POLL_MS = 1000;
const POLL_WHILE_WAITING_MS = 3000;

export function Footer({ turn, actions, act, busy, regenerate, isMine, past, last, offline, watched, setComment }) {
  const isLive = unfinished(turn) && !past;
  const progress = useProgress(turn, isLive && watched && !offline);
  const doing = progress?.state === "running" ? slowness(turn, progress) : progress?.text;
  const copy = turn.answer && !unfinished(turn) && html`<${CopyIcon} text=${turn.answer} label="Copy the answer" />`;
  if (!turn.id) return copy && html`<footer><div class="tools">${copy}</div></footer>`;

  const priced = turn.usage?.costUsd != null;
  const facts = [turn.model, turn.usage?.calls && tokens(turn.usage), priced && cost(turn.usage)];
  if (![turn.status, "end_turn"].includes(turn.stopReason)) facts.push(turn.stopReason);
  const button = (key, label, onClick, title) =>
    html`<button key=${key} class="quiet" title=${title} disabled=${busy} onClick=${onClick}>${label}</button>`;
  const again = last ? "Answer again, in this answer's place" : "Answer again in a fork, and keep the later turns here";
  const isOver = isMine && !unfinished(turn);
  return html`<footer>
    ${!past && html`<${Versions} ...${{ turn, actions }} />`}
    ${turn.status !== "completed" && html`<${Badge} word=${wordFor(turn, progress, isLive && offline)} />`}
    ${
      doing
        ? html`<span class="progress grow">${doing}</span>`
        : html`<span class="clip grow">${facts.filter(Boolean).join(" · ")}</span>`
    }
    ${
      !past &&
      html`<div class="tools">
        ${copy}
        ${isOver && !turn.aside && html`<${Thumbs} ...${{ turn, actions, act, busy, setComment }} />`}
        <button key="inspect" class="quiet" onClick=${() => actions.inspect(turn.id)}>Inspect</button>
        ${regenerate && button("regenerate", "Regenerate", regenerate, again)}
        ${
          isOver &&
          button(
            "fork",
            "Fork",
            act(() => actions.fork(turn.id)),
            "Go on from here in a new conversation",
          )
        }
        ${
          isLive &&
          button(
            "stop",
            "Stop this turn",
            act(() => actions.stop(turn.id)),
          )
        }
      </div>`
    }
  </footer>`;
}

/** What an unfinished turn is doing. Its events can't tell that no worker has it, or that one waits to try again. */
function useProgress(turn, isWanted) {
  const load = async (signal) => (isWanted ? get(internal`/turns/${turn.id}/progress`, {}, signal) : null);
  const every = isWanted ? (turn.status === "waiting" ? POLL_WHILE_WAITING_MS : POLL_MS) : 0;
  const { data, error } = useLoad(load, [isWanted, turn.status, turn.started], {
    every,
    delay: POLL_MS / 4,
    keep: true,
  });
  return isWanted && !error && data?.text ? data : null;
}

/** A turn that moves speaks for itself. One that has gone quiet says on whom it waits. */
function slowness({ lastAt, calls }, progress) {
  const seconds = Math.floor((Date.now() - new Date(lastAt)) / 1000);
  if (!(seconds >= QUIET_SECONDS)) return null;
  const time = seconds < 120 ? `${seconds} s` : `${Math.floor(seconds / 60)} min`;
  const call = calls.find(({ outcome }) => !outcome);
  return `${progress.text} Nothing has come from ${call ? call.name : "the model"} for ${time}.`;
}

function wordFor(turn, progress, offline) {
  if (offline) return "reconnecting";
  if (["no worker", "retrying", "abandoned"].includes(progress?.state)) return progress.state;
  if (turn.status !== "active") return turn.status;
  return turn.started ? "running" : "queued";
}

function Versions({ turn, actions }) {
  const ids = turn.versions || versionsAt(turn);
  if (!ids.length) return null;
  const place = ids.indexOf(turn.id);
  const step = (icon, label, id) =>
    html`<${IconButton} ...${{ icon, label }} disabled=${!id} onClick=${() => actions.showVersion(id)} />`;
  return html`<span class="versions" role="group" aria-label="Versions">
    ${step("previous", "Earlier version", ids[place - 1])}${place + 1}/${ids.length}
    ${step("next", "Later version", ids[place + 1])}
  </span>`;
}
