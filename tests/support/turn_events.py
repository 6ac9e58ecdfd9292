"""Short ways to write a turn's history."""

from turnlog.domain.events import internal as private
from turnlog.domain.events import turn as public
from turnlog.domain.events.base import Recorded
from turnlog.domain.turn.aggregate import Turn

ASKED = public.UserMessageEvent(text="Find it")
STARTED = public.MessageStartEvent()
END = public.MessageEndEvent()


def request(attempt):
    return private.ModelRequestEvent(attempt=attempt, digest="d")


def response(attempt, *parts):
    return private.ModelResponseEvent(attempt=attempt, parts=parts)


def usage(attempt):
    return public.UsageEvent(attempt=attempt)


def start(call):
    return public.ToolCallStartEvent(tool_call_id=call, tool_name="search")


def result(call):
    return public.ToolResultEvent(tool_call_id=call, result="found")


def delta(text):
    return public.TextDeltaEvent(text=text)


def given(*events):
    return Turn.fold([Recorded("op_1", n, 0, event) for n, event in enumerate((ASKED, STARTED, *events), 1)])
