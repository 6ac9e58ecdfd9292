"""Format 1: a header, a line for each event, and a trailer with their number, which shows that nothing is cut off."""

import json
import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any

from pydantic import ValidationError
from pydantic_core import to_json

from turnlog.adapters.store import mapper
from turnlog.commands.ports.admin import StoredRow
from turnlog.commands.transfer.staging import Line
from turnlog.domain.errors import InvalidExportError, InvalidInputError, StoreError
from turnlog.domain.events.base import to_datetime, to_microseconds
from turnlog.domain.events.catalog import EVENT_CLASSES
from turnlog.domain.owner import LONGEST_KEY, LONGEST_OWNER_ID, check_name

FORMAT = 1
MARK = "turnlog_export"
HEADER = b'{"%b":%d}\n' % (MARK.encode(), FORMAT)

# Not pydantic's JSON, which gives up past 200 levels. `int` refuses NaN and Infinity.
_DECODER = json.JSONDecoder(parse_constant=int)
_STATE = re.compile(rb"\[(-?\d+),(\d+),(\{.*\})\]", re.DOTALL)
# Valid in JSON, but they end a line for some readers, or act on a terminal.
_UNSAFE = re.compile(rb"\x7f|\xc2[\x80-\x9f]|\xe2\x80[\xa8-\xae]|\xe2\x81[\xa6-\xa9]")
_NAME = re.compile(r"[A-Za-z0-9_.-]{1,200}")
_FIELDS = {"aggregate": str, "version": int, "type": str, "at": str, "schema": int, "data": dict}
_KINDS = {str: "a string", int: "a whole number", dict: "an object"}
_TOPICS = {name: mapper.topics([name])[0] for name in EVENT_CLASSES}


def event_lines(rows: Iterable[StoredRow]) -> bytes:
    """The stored fields are passed on as they are, so what a later release added is kept."""
    text = b"".join(map(_event_line, rows))
    if text.isascii() and b"\x7f" not in text:
        return text
    return _UNSAFE.sub(lambda found: b"\\u%04x" % ord(found[0].decode()), text)


def trailer(events: int) -> bytes:
    return b'{"end":true,"events":%d}\n' % events


def _event_line(row: StoredRow) -> bytes:
    state = _STATE.fullmatch(row.state) if isinstance(row.state, bytes) else None  # SQLite also takes text.
    if state is None or b"\n" in row.state:
        at, schema_version, fields = _loosely(row)
    else:
        at, schema_version, fields = int(state[1]), int(state[2]), state[3]
    name = row.topic.removeprefix(mapper.INTERNAL)
    return b'{"aggregate":%b,"version":%d,"type":%b,"at":"%bZ","schema":%d,%b"data":%b}\n' % (
        to_json(row.aggregate_id),
        row.version,
        to_json(name),
        to_datetime(at).isoformat(timespec="microseconds")[:-6].encode(),
        schema_version,
        b'"internal":true,' if name != row.topic else b"",
        fields,
    )


def _loosely(row: StoredRow) -> tuple[int, int, bytes]:
    at, schema_version, fields = json.loads(row.state)[:3]
    return at, schema_version, _dump(fields)


class _Fault(Exception):
    pass


def parse(name: str, texts: Iterable[str]) -> Iterator[Line]:
    """The events of one export, or of several that were joined. Raises `InvalidExportError`."""
    events: int | None = None
    number, begun = 0, False
    try:
        for number, text in enumerate(texts, 1):
            if not (text := text.strip().lstrip("\ufeff")):
                continue
            fields = _load(text, is_first=not begun)
            if events is None:
                _check_header(fields, is_first=not begun)
                events, begun = 0, True
            elif "end" in fields and "aggregate" not in fields:
                if fields.get("events") != events:
                    raise _Fault(f"the export was written with {fields.get('events')!r} events, but has {events}")
                events = None
            elif MARK in fields:
                raise _Fault("another export begins before the last one has ended, so that one is cut short")
            else:
                events += 1
                yield Line(number, _row(fields))
    except _Fault as fault:
        raise InvalidExportError(name, number, str(fault)) from None
    if not begun:
        raise InvalidExportError(name, 1, "the file is empty, and so no turnlog export")
    if events is not None:
        raise InvalidExportError(name, number, "the file ends here without the export's last line, so it is cut short")


def _load(text: str, *, is_first: bool) -> dict[str, Any]:
    try:
        text.encode()
    except UnicodeEncodeError:
        fault = "this is not valid UTF-8, so the file is cut short, damaged or saved in another encoding"
        raise _Fault("this is not a turnlog export" if is_first else fault) from None
    try:
        fields = _DECODER.decode(text)
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict):
        fault = "this is not one whole JSON object, so the file is cut short or damaged"
        raise _Fault("this is not a turnlog export, which has one JSON object a line" if is_first else fault)
    return fields


def _check_header(fields: dict[str, Any], *, is_first: bool) -> None:
    if MARK not in fields:
        raise _Fault(
            f"this is not a turnlog export, which begins with {HEADER.decode().strip()}"
            if is_first
            else "the export has ended, but the file goes on"
        )
    if type(fields[MARK]) is not int:
        raise _Fault(f'"{MARK}" is the format\'s number, not {fields[MARK]!r:.20}, so the file has been altered')
    if fields[MARK] != FORMAT:
        raise _Fault(f"the export has format {fields[MARK]!r:.20}, and this turnlog reads {FORMAT}. Upgrade turnlog")


def _row(fields: dict[str, Any]) -> StoredRow:
    for key, kind in _FIELDS.items():
        if type(fields.get(key)) is not kind:
            raise _Fault(f'an event needs "{key}", which is {_KINDS[kind]}')
    aggregate_id, version, name = fields["aggregate"], fields["version"], fields["type"]
    if not _NAME.fullmatch(aggregate_id) or not _NAME.fullmatch(name) or not 0 < version < 2**62:
        raise _Fault("the event's aggregate, version or type is not one that turnlog writes")
    try:
        at = to_microseconds(datetime.fromisoformat(fields["at"]))
        to_datetime(at)
    except (ValueError, OverflowError):
        raise _Fault(f'"at" is an ISO 8601 time, not {fields["at"]!r:.40}') from None
    topic = _TOPICS.get(name) or (mapper.INTERNAL + name if fields.get("internal") else name)
    try:
        row = StoredRow(aggregate_id, version, topic, b"[%d,%d,%b]" % (at, fields["schema"], _dump(fields["data"])))
        identity = mapper.decode(*row)[1].identity(aggregate_id)
    except UnicodeEncodeError:
        raise _Fault("the event holds half of a surrogate pair") from None
    except StoreError as error:
        if error.__cause__ is None:  # It is of a later release, not damaged.
            raise _Fault(str(error).rstrip(".")) from None
        raise _Fault(f"this is not a valid {name} event{_reason(error.__cause__)}") from None
    if identity and version > 1:
        raise _Fault(f"a {name} event comes first in its aggregate, not as version {version}")
    try:
        for what, value in identity._asdict().items() if identity else ():
            if value:
                check_name(what, value, LONGEST_KEY if what == "key" else LONGEST_OWNER_ID)
    except InvalidInputError as error:
        raise _Fault(str(error).rstrip(".")) from None
    return row


def _reason(error: BaseException | None) -> str:
    if not isinstance(error, ValidationError):
        return ""
    fault = error.errors()[0]
    return f" ({'.'.join(map(str, fault['loc'])):.80}: {fault['msg']})"


def _dump(fields: dict[str, Any]) -> bytes:
    """pydantic spells numbers as the store does, so that an import keeps the bytes. It gives up on deep nesting."""
    try:
        return to_json(fields)
    except ValueError:
        return json.dumps(fields, ensure_ascii=False, separators=(",", ":")).encode()
