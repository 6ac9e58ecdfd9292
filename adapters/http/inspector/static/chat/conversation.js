// One conversation: its chat, and beside it the turn that is being inspected.
import { api, post } from "../lib/api.js";
import { useAction, useWindowEvent } from "../lib/hooks.js";
import { amend, go } from "../lib/route.js";
import { fromEvents, unfinished, withSelection } from "../lib/turns.js";
import { html, useEffect, useLayoutEffect, useRef, useState } from "../lib/view.js";
import { Empty, Loaded, Problem } from "../lib/widgets.js";
import { useEvents } from "../turn/log.js";
import { Panel } from "../turn/panel.js";
import { Composer } from "./composer.js";
import { Follower, useHistory } from "./history.js";
import { Turn } from "./turn.js";

// A browser opens six connections to a server at most, and each followed turn holds one.
const MOST_FOLLOWED = 2;
const NEAR_THE_END_PX = 60;

export function Conversation({ me, user, route, menu, onChange }) {
  const { stream } = route;
  const own = user === me.userId;
  const history = useHistory(stream, own ? null : user);
  const [panelOpen, setPanelOpen] = useState(() => Boolean(route.turn) || matchMedia("(min-width: 1100px)").matches);
  const [steps, setSteps] = useState([]);
  const [rewound, setRewound] = useState(null);
  const stopping = useAction();

  const running = history.turns.filter(unfinished);
  const latest = running[0]?.id ?? history.turns.findLast((turn) => turn.id)?.id;
  const inspected = rewound?.id ?? route.turn ?? latest;
  const log = useEvents(panelOpen ? inspected : null);
  const version = rewound?.version;
  const events = version ? log.events.filter((event) => event.version <= version) : log.events;
  const rewind = (to) => setRewound(to ? { id: inspected, version: to } : null);
  useWindowEvent("keydown", (event) => event.key === "Escape" && rewind(null));

  const title = stream ? history.about.data && (history.about.data.title || "Untitled") : "New chat";
  useEffect(() => {
    document.title = title ? `${title} · turnlog` : "turnlog";
    return () => (document.title = "turnlog");
  }, [title]);

  function arriveAt(streamId) {
    onChange();
    if (streamId !== stream) return go({ stream: streamId, tab: route.tab });
    rewind(null);
    amend({ turn: null });
    history.about.reload();
  }

  async function send({ text, key, ...choices }) {
    const body = { ...choices, message: withSelection(text, stream, steps), streamId: stream };
    const { strategyId } = await post(api`/chat`, body, { "Idempotency-Key": key });
    setSteps([]);
    arriveAt(strategyId);
  }

  const actions = {
    inspect(id) {
      rewind(null);
      amend({ turn: id });
      setPanelOpen(true);
    },
    async rate(id, rating) {
      await post(api`/operations/${id}/rating`, { rating });
      history.update(id, { rating });
    },
    fork: async (id) => arriveAt((await post(api`/operations/${id}/fork`)).streamId),
    regenerate: async (id, fork) =>
      arriveAt((await post(api`/operations/${id}/regenerate`, { streamId: stream, fork })).streamId),
  };
  const stop = running.length ? () => stopping.run(() => post(api`/operations/${running[0].id}/cancel`)) : null;
  const toggleStep = (step) =>
    setSteps(steps.some(({ id }) => id === step.id) ? steps.filter(({ id }) => id !== step.id) : [...steps, step]);

  let { turns } = history;
  if (version) {
    const place = Math.max(
      turns.findIndex((turn) => turn.id === inspected),
      0,
    );
    turns = [...turns.slice(0, place), fromEvents(inspected, events)];
  }
  const drawTurn = (turn) =>
    html`<${Turn} key=${turn.key} ...${{ turn, me, own, actions }} past=${Boolean(version)}
      last=${turn === turns.at(-1)} inspected=${panelOpen && turn.id === inspected} />`;
  const canInspect = Boolean(stream && history.about.data);
  const showPanel = panelOpen && canInspect;

  return html`<div class="workspace ${showPanel ? "with-panel" : ""}">
    <main class="chat">
      <header class="bar">
        ${menu}<h1 class="clip grow" dir="auto">${title}</h1>
        ${
          canInspect &&
          html`<button class="quiet" aria-pressed=${panelOpen} onClick=${() => (rewind(null), setPanelOpen(!panelOpen))}>
          Details
        </button>`
        }
      </header>
      ${
        version &&
        html`<div class="rewound" role="status">
        <span>As of event ${version}, <code>${events.at(-1)?.type}</code></span>
        <button onClick=${() => rewind(null)}>Back to now</button>
      </div>`
      }
      <${Transcript} history=${history} lastKey=${turns.at(-1)?.key}>
        ${
          turns.length
            ? turns.map(drawTurn)
            : html`<${Empty} title="Ask something">
              Each turn is logged as it happens. Once it starts, its timeline, events and exact requests are under Details.
            <//>`
        }
      <//>
      <${Problem} error=${stopping.error} />
      ${
        own
          ? html`<${Composer} ...${{ me, stream, steps, toggleStep, send, stop }} />`
          : html`<div class="read-only">
            <span>You are reading <b>${user}</b>'s conversation.</span>${stop && html`<button onClick=${stop}>Stop</button>`}
          </div>`
      }
    </main>
    ${
      showPanel &&
      html`<${Panel} id=${inspected} tab=${route.tab} isLatest=${inspected === latest}
      rating=${history.turns.find(({ id }) => id === inspected)?.rating}
      ...${{ me, own, stream, log, events, version, rewind, steps, toggleStep }} />`
    }
    ${running
      .slice(0, MOST_FOLLOWED)
      .map(({ id }) => html`<${Follower} key=${id} id=${id} onChange=${history.update} onEnd=${onChange} />`)}
  </div>`;
}

/** Stays at the end while an answer grows, unless the reader has scrolled away. */
function Transcript({ history, lastKey, children }) {
  const element = useRef();
  const atEnd = useRef(true);
  const lastTop = useRef(0);
  const fromEnd = useRef(null);
  const earlier = useAction();
  useLayoutEffect(() => void (atEnd.current = true), [lastKey]);
  useLayoutEffect(() => {
    const linked = element.current.querySelector(".inspected:not(:last-child)");
    if (linked) [atEnd.current, element.current.scrollTop] = [false, linked.offsetTop];
  }, [Boolean(history.about.data)]);
  useLayoutEffect(() => {
    if (fromEnd.current != null) element.current.scrollTop = element.current.scrollHeight - fromEnd.current;
    fromEnd.current = null;
  }, [history.before]);
  useLayoutEffect(() => {
    if (atEnd.current) element.current.scrollTop = element.current.scrollHeight;
  });
  function scrolled({ currentTarget: { scrollHeight, scrollTop, clientHeight } }) {
    const rest = scrollHeight - scrollTop - clientHeight;
    // The least move upwards lets go, or a fast answer would keep pulling the reader back.
    atEnd.current = scrollTop < lastTop.current ? rest < 2 : atEnd.current || rest < NEAR_THE_END_PX;
    lastTop.current = scrollTop;
  }
  function loadEarlier() {
    atEnd.current = false;
    fromEnd.current = element.current.scrollHeight - element.current.scrollTop;
    earlier.run(history.loadEarlier);
  }
  return html`<div class="transcript" ref=${element} onScroll=${scrolled} role="region" aria-label="Messages" tabindex="0">
    ${
      history.before != null &&
      html`<button class="earlier" disabled=${earlier.busy} onClick=${loadEarlier}>Earlier turns</button>`
    }
    <${Problem} error=${earlier.error} />
    <${Loaded} from=${history.about}>${() => children}<//>
  </div>`;
}
