"""Prometheus metrics, in a registry of the application's own."""

from collections import Counter as Tally
from collections.abc import Callable, Iterator, Mapping, Sequence

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest, start_http_server
from prometheus_client.core import GaugeMetricFamily, Metric

from turnlog.adapters.telemetry.runs import ClaimedTurn
from turnlog.commands.ports.admin import Lease
from turnlog.domain.errors import ConfigurationError, TurnlogError
from turnlog.domain.events.base import Recorded
from turnlog.domain.events.turn import DELTAS, ApprovalRequestedEvent, MessageEndEvent, ToolCallStartEvent
from turnlog.projections.engine import ConsumerStatus, ProjectorStatus

_STATES = ("queued", "ready", "running", "waiting")
_LAG = {
    "lag_events": "Events that a {} has yet to take.",
    "lag_seconds": "The age of the oldest of those events.",
    "failed": "Whether a {} is stuck on an event.",
}
_RETRIES = {"failed_at": "The position of that event, or 0.", "attempts": "How often a {} has failed at it."}
_COMMIT_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_TOKEN_BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 0.75, 1, 1.5, 2.5, 5, 10, 20, 60)


class Metrics:
    """`leases`, `projectors` and `consumers` read the store, and are called at each scrape, off the event loop."""

    def __init__(
        self,
        leases: Callable[[], Sequence[Lease]],
        projectors: Callable[[], Sequence[ProjectorStatus]],
        consumers: Callable[[], Sequence[ConsumerStatus]],
    ) -> None:
        self._leases, self._projectors, self._consumers = leases, projectors, consumers
        self._registry = registry = CollectorRegistry()
        self._first_token = Histogram(
            "turnlog_time_to_first_token_seconds",
            "From accepting a message to the first text, reasoning or tool call of its answer.",
            buckets=_TOKEN_BUCKETS,
            registry=registry,
        )
        self._commit = Histogram(
            "turnlog_commit_seconds", "One group commit.", buckets=_COMMIT_BUCKETS, registry=registry
        )
        self._events = Counter("turnlog_events", "Events that this process committed.", registry=registry)
        self._turns = Counter("turnlog_turns", "Turns that this process ended.", ["status"], registry=registry)
        for status in ("completed", "failed", "cancelled"):
            self._turns.labels(status)
        registry.register(self)

    def on_commit(self, batch: Sequence[Recorded], seconds: float) -> None:
        self._commit.observe(seconds)
        self._events.inc(len(batch))
        for recorded in batch:
            if type(recorded.event) is MessageEndEvent:
                self._turns.labels(recorded.event.status).inc()

    def observe(self, run: ClaimedTurn) -> "_FirstToken":
        answers_a_message = not (run.resumed or run.opening.parent_id)
        return _FirstToken(self._first_token, run.submitted_at if answers_a_message else None)

    def text(self) -> str:
        return generate_latest(self._registry).decode()

    def serve(self, host: str, port: int) -> Callable[[], None]:
        """Gives the function that stops the server."""
        try:
            server, _ = start_http_server(port, host, self._registry)
        except OSError as error:
            raise ConfigurationError(
                f"Metrics can't be served on {host}:{port} (metrics_port): {error.strerror}."
            ) from None

        def stop() -> None:
            server.shutdown()
            server.server_close()

        return stop

    def collect(self) -> Iterator[Metric]:
        try:
            states, projectors = Tally(lease.state for lease in self._leases()), self._projectors()
            projectors = [status for status in projectors if not status.is_spare]
            consumers = self._consumers()
        except TurnlogError:  # The process's own metrics matter most when the store is down.
            yield GaugeMetricFamily("turnlog_store_up", "Whether the store answered.", 0)
            return
        yield GaugeMetricFamily("turnlog_store_up", "Whether the store answered.", 1)
        live = GaugeMetricFamily("turnlog_live_turns", "Unfinished turns in the store.", labels=["state"])
        for state in _STATES:
            live.add_metric([state], states[state])
        yield live
        yield from _gauges("projector", projectors, _LAG)
        astray = GaugeMetricFamily(
            "turnlog_projector_view_astray", "Whether its view shows another.", labels=["projector"]
        )
        for status in projectors:
            astray.add_metric([status.name], status.warning is not None)
        yield astray
        yield from _gauges("consumer", consumers, {**_LAG, **_RETRIES})


def _gauges(
    kind: str, statuses: Sequence[ProjectorStatus | ConsumerStatus], measures: Mapping[str, str]
) -> Iterator[Metric]:
    """An error's text may quote a user, so it is in `status` only."""
    for name, meaning in measures.items():
        gauge = GaugeMetricFamily(f"turnlog_{kind}_{name}", meaning.format(kind), labels=[kind])
        for status in statuses:
            gauge.add_metric(
                [status.name], status.state == "failed" if name == "failed" else getattr(status, name) or 0
            )
        yield gauge


class _FirstToken:
    _OUTPUT = DELTAS | {ToolCallStartEvent, ApprovalRequestedEvent}

    def __init__(self, histogram: Histogram, since: int | None) -> None:
        self._histogram, self._since = histogram, since

    def see(self, recorded: Recorded) -> None:
        if self._since is not None and type(recorded.event) in self._OUTPUT:
            self._histogram.observe(max(recorded.at - self._since, 0) / 1e6)
            self._since = None

    def close(self, at: int) -> None:
        """A turn that said nothing has no first token."""

    def trace_headers(self, call_id: str) -> Mapping[str, str]:
        return {}
