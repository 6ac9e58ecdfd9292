"""Adding an export's staged events to the log, all or none. Every call blocks.

Aggregates keep their ids, so what is here already is recognised, and what was erased here stays erased.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from turnlog.commands.agent.request_log import checked_json, follow_chain
from turnlog.commands.erasure import index
from turnlog.commands.erasure.shared_turns import erase_conversations, erase_unused
from turnlog.commands.erasure.wipe import Wiper, anonymous
from turnlog.commands.ports.admin import REQUEST, TOMBSTONE, Admin, AggregateRow, Rows, StoredRow
from turnlog.commands.runtime.concurrency import Checkpoint
from turnlog.commands.transfer.staging import Batch, Line, Staging, the_log_has
from turnlog.domain.content import Value
from turnlog.domain.errors import ConflictError, InvalidExportError, StoreError
from turnlog.domain.events.base import Identity, Recorded, holder_of, reference
from turnlog.domain.events.conversation import ConversationOpenedEvent
from turnlog.domain.events.erasure import ErasedEvent
from turnlog.domain.events.record import RecordOpenedEvent
from turnlog.domain.owner import NO_USER, Owner
from turnlog.domain.wake_ups import wake_ups

_SAMPLES = 50
_KEYS = {"conversation": "stream id", "turn": "idempotency key", "record": "idempotency key", "attachment": "content"}


class Imported(Value):
    """What `app.import_` did."""

    added: int
    """Events that were new to the log."""
    present: int
    """Events that the log had already."""
    withheld: int
    """Events whose content was not taken, because it has been erased here or there."""
    erased: int
    """Events of this log that the export's own erasures have now erased."""
    unfinished_turns: int
    """Imported turns that a worker of their application will go on with."""
    altered: bool = False
    """A model request differs from its digest. The file was edited, or saved by a program that garbled its text."""


def import_batches(
    admin: Admin, staging: Staging, batches: Iterable[Batch], wiper: Wiper, checkpoint: Checkpoint
) -> tuple[Imported, list[Recorded]]:
    """Give the counts, and the events for the writer's listeners: erasures, and what makes an imported turn due."""
    with admin.writing() as rows:
        merge = _Merge(rows, staging, wiper)
        for batch in batches:
            merge.take(batch)
            checkpoint()
        imported, news = merge.outcome()
    with admin.reading() as rows:
        return imported.model_copy(update={"altered": any(_is_altered(rows, it) for it in merge.samples)}), news


def _is_altered(rows: Rows, request: str) -> bool:
    try:
        if logged := follow_chain(rows, request):
            checked_json(rows, logged.body, logged.digest, request)
    except StoreError:
        return True
    return False


class _Merge:
    """All of this holds the log's lock, so it decodes only the few events that it has to."""

    def __init__(self, rows: Rows, staging: Staging, wiper: Wiper) -> None:
        self._rows, self._name, self._wiper = rows, staging.name, wiper
        self._head = rows.head()
        self._noted = self._head
        """Imported events up to here are noted as such."""
        self._known: dict[str, AggregateRow] = {}
        self._erased_there: set[str] = set()
        """Aggregates that the export has as tombstones and this log has whole. Only an `erased` event erases them."""
        leased = rows.aggregates([lease.operation_id for lease in rows.unfinished()])
        turns = staging.unfinished | {key: str(row.identity.conversation_id) for key, row in leased.items()}
        self._leased = {*turns, *turns.values()}
        """The aggregates whose events can move a lease. A turn that begins and ends in the file needs none."""
        self._moved: set[str] = set()
        self._waking: dict[str, Recorded] = {}
        self._added, self._present, self._withheld = 0, staging.present, 0
        self.samples: list[str] = []
        """Requests to check against their digests."""

    def take(self, batch: Batch) -> None:
        lines, identities = batch
        conversations = {identity.conversation_id or "" for identity in identities.values()}
        self._known = self._rows.aggregates({line.row.aggregate_id for line in lines} | conversations)
        if lines[0].row.aggregate_id not in self._known:
            lines = [self._look_back(lines[0]), *lines[1:]]
        versions = {key: known.version for key, known in self._known.items()}
        new: list[StoredRow] = []
        seen: list[Line] = []
        begun: list[tuple[Line, Identity]] = []
        for line in lines:
            key, version, topic, _ = line.row
            known = self._known.get(key)
            if known is None and version == 1:
                known, versions[key] = self._begin(line, identities[line.number]), 0
                begun.append((line, known.identity))
            if known is None:
                raise self._broken(line, f"event {version} of {key} comes without that aggregate's first event")
            touches_erasure = known.erased or topic == TOMBSTONE or key in self._erased_there
            if touches_erasure and self._passes_over(line, known, versions[key]):
                continue
            if version == versions[key] + 1:
                new.append(self._admitted(line, known))
                versions[key] = version
            elif version <= versions[key]:
                seen.append(line)
            else:
                raise self._broken(line, f"event {versions[key] + 1} of {key} is missing before event {version}")
        self._index(begun)
        self._rows.insert(new)
        self._move_leases([self._rows.decode(row) for row in new if row.aggregate_id in self._leased])
        self._check_same(seen)

    def outcome(self) -> tuple[Imported, list[Recorded]]:
        self._note_import()
        leased = [lease.operation_id for lease in self._rows.unfinished()]
        counts = {"added": self._added, "present": self._present, "withheld": self._withheld}
        news = [*self._wiper.appended, *(self._waking[key] for key in leased if key in self._waking)]
        return Imported(**counts, erased=self._wiper.events, unfinished_turns=len(self._moved & {*leased})), news

    def _note_import(self) -> None:
        if (head := self._rows.head()) > self._noted:
            self._rows.note_import(self._noted + 1, head)

    def _move_leases(self, events: list[Recorded]) -> None:
        self._rows.move_leases(events)
        self._moved.update(recorded.originator_id for recorded in events)
        self._waking |= {wake_up.operation_id: wake_up.recorded for wake_up in wake_ups(events)}

    def _begin(self, line: Line, identity: Identity) -> AggregateRow:
        """A new aggregate of a conversation that was erased here is imported as tombstones."""
        conversation = self._known.get(identity.conversation_id or "")
        too_late = conversation is not None and conversation.erased and conversation.began <= self._head
        if too_late and isinstance(opening := self._rows.decode(line.row).event, RecordOpenedEvent):
            too_late = not self._rows.live([opening.operation_id or ""])  # A fork may keep its turn.
        if too_late:
            identity = identity._replace(user_id=NO_USER, key=None)
        known = AggregateRow(identity, too_late or line.row.topic == TOMBSTONE, self._head + 1, 0)
        self._known[line.row.aggregate_id] = known
        return known

    def _passes_over(self, line: Line, known: AggregateRow, newest: int) -> bool:
        key, version, topic, _ = line.row
        if topic == TOMBSTONE and version == 1 and not known.erased:
            self._erased_there.add(key)
        gone_here = known.erased and (known.began <= self._head or version <= newest)
        if gone_here and topic in (TOMBSTONE, "usage"):
            self._present += 1
        elif gone_here or key in self._erased_there:
            self._withheld += 1
        else:
            return False
        return True

    def _admitted(self, line: Line, known: AggregateRow) -> StoredRow:
        row = line.row
        if row.topic == TOMBSTONE and not known.erased:
            raise self._broken(line, f"{row.aggregate_id} is only partly erased")
        if known.erased and row.topic not in (TOMBSTONE, "usage"):
            self._withheld += 1
            return self._rows.encode(anonymous(self._rows.decode(row)))
        self._added += 1
        # A wrong encoding garbles every character outside ASCII, or makes it a ?, so a few requests show it.
        if row.topic == REQUEST and len(self.samples) < _SAMPLES and (b"?" in row.state or not row.state.isascii()):
            self.samples.append(reference(row.aggregate_id, row.version))
        return row

    def _look_back(self, line: Line) -> Line:
        """Gives the line as this log is to have it."""
        if line.row.version != 1:
            return line
        recorded = self._rows.decode(line.row)
        if isinstance(event := recorded.event, ErasedEvent):
            self._note_import()
            self._obey(event)
            self._noted = self._rows.head()  # That erasure happened here, so consumers hear of it.
            self._known = self._rows.aggregates(self._known)
            if kept := self._rows.live(event.aggregate_ids):  # Projectors would drop them, though a fork shows them.
                gone = tuple(key for key in event.aggregate_ids if key not in kept)
                recorded = replace(recorded, event=event.model_copy(update={"aggregate_ids": gone}))
                return line._replace(row=self._rows.encode(recorded))
        elif isinstance(event, ConversationOpenedEvent) and event.fork:
            spans = event.fork.shared
            ends = {holder_of(end) for span in spans for end in (span.first, span.last)}
            ends -= {span.conversation_id for span in spans}  # What a host remembered goes with its conversation.
            if any(known.erased for known in self._rows.aggregates(ends).values()):
                raise self._clash(line, f"the fork {event.stream_id!r} shares turns that have been erased here")
        return line

    def _obey(self, erasure: ErasedEvent) -> None:
        """Repeat the export's erasure here, so that the parts of a conversation that only this log has go too."""
        for owner, kinds in self._named_by(erasure).items():
            wrong = index.in_conversations(kinds["conversation"], self._wiper.derived_ids, owner, None, self._rows)
            self._wiper.reindex(wrong, self._rows)
        for owner, kinds in self._named_by(erasure).items():  # Again, since the mended index may name other owners.
            for kind in ("turn", "batch"):  # They go with their conversation, unless a fork here shows them.
                kinds.pop(kind, None)
            erase_conversations(self._rows, owner, kinds.pop("conversation", set()), self._wiper)
            erase_unused(self._rows, owner, kinds.pop("attachment", set()), self._wiper)
            self._wiper.wipe(self._rows, set().union(*kinds.values()))

    def _named_by(self, erasure: ErasedEvent) -> dict[Owner, defaultdict[str, set[str]]]:
        """Those that are still here, by their owner and kind."""
        named: defaultdict[Owner, defaultdict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        for key, known in self._rows.live(erasure.aggregate_ids).items():
            if known.identity.tenant_id == erasure.tenant_id and known.identity.kind != "erasure":
                named[known.identity.owner][known.identity.kind].add(key)
        return named

    def _index(self, begun: Sequence[tuple[Line, Identity]]) -> None:
        refused = self._rows.add_to_index([(line.row.aggregate_id, identity) for line, identity in begun])
        for line, identity in begun:
            if line.row.aggregate_id in refused:
                whose = f"{identity.tenant_id}/{identity.user_id}"
                what = f"{identity.kind} with the {_KEYS.get(identity.kind, 'key')} {identity.key!r}"
                raise self._clash(line, f"{whose} already has another {what}")

    def _check_same(self, seen: Sequence[Line]) -> None:
        same = the_log_has(self._rows, seen)
        for line in seen:
            if line.number not in same:
                key, version = line.row[:2]
                raise self._clash(line, f"event {version} of {key} is not the one that the log has")
        self._present += len(seen)

    def _broken(self, line: Line, fault: str) -> InvalidExportError:
        return InvalidExportError(self._name, line.number, fault)

    def _clash(self, line: Line, fault: str) -> ConflictError:
        return ConflictError(f"{self._name}, line {line.number}: {fault}. Nothing was imported.")
