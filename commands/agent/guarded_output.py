"""What a model or an agent gives, with its text passed through `on_output` before anything else reads it."""

from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from typing import Any

from turnlog.commands.agent.context import ToolContext, TurnContext
from turnlog.commands.agent.guards import Guard, Guards, guarded_json
from turnlog.commands.agent.reply_limits import ReplySize
from turnlog.commands.ports.model import ModelItem, ModelReply
from turnlog.domain.content import Part, TextPart
from turnlog.domain.events import turn as events
from turnlog.domain.jsonable import jsonable
from turnlog.domain.sentences import Sentences
from turnlog.domain.text import scrub
from turnlog.domain.turn.tool_calls import ToolOutput


class GuardedText:
    """One stream's text. If it breaks off, its last half sentence is dropped: half a secret matches no rule."""

    def __init__(self, guard: Guard, context: TurnContext, size: ReplySize) -> None:
        self._guard, self._context, self._size = guard, context, size
        self._sentences = Sentences()
        self._checked: list[tuple[str, str]] = []
        """Each sentence as it came, and as the guard left it."""
        self.withheld = 0
        """The characters that came, less those that went on. The provider bills for them too."""

    def take(self, piece: str) -> list[str]:
        """The sentences that are now ready for `check`."""
        self._size.add(piece)
        self.withheld += len(piece)
        return self._sentences.feed(piece)

    async def check(self, sentence: str) -> str:
        guarded = await self._trimmed(sentence := scrub(sentence))
        self._checked.append((sentence, guarded))
        self.withheld -= len(guarded)
        return guarded

    async def finish(self) -> str:
        return await self.check(self._sentences.flush())

    def drop(self) -> None:
        self._sentences.flush()
        self._checked = []

    async def again(self, texts: Sequence[str]) -> list[str]:
        """The guarded form of texts that, joined, should repeat the stream. A sentence stays where it began."""
        texts, checked = [scrub(text) for text in texts], self._checked
        if (whole := "".join(texts)) != "".join(raw for raw, _ in checked):
            self._size.add(whole[sum(len(raw) for raw, _ in checked) :])
            cutter = Sentences()
            checked = [(raw, await self._trimmed(raw)) for raw in [*cutter.feed(whole), cutter.flush()]]
        found: list[list[str]] = [[] for _ in texts]
        place, offset = 0, 0  # Where the next sentence begins.
        for raw, guarded in checked:
            left = len(raw)
            while left:
                while offset == len(texts[place]):
                    place, offset = place + 1, 0
                step = min(left, len(texts[place]) - offset)
                if guarded == raw:
                    found[place].append(texts[place][offset : offset + step])
                elif left == len(raw):
                    found[place].append(guarded)
                offset, left = offset + step, left - step
        return ["".join(pieces) for pieces in found]

    async def within(self, value: object) -> Any:
        """JSON values, each of whose strings is checked whole."""
        return await guarded_json(self._guard, self._context, jsonable(value))

    async def _trimmed(self, sentence: str) -> str:
        """The guard gets no white space around a sentence, so one that strips it does not join two."""
        core = sentence.strip()
        before, _, after = sentence.partition(core) if core else (sentence, "", "")
        return before + await self._guard.check(self._context, core) + after


async def model_items(items: AsyncIterator[ModelItem], text: GuardedText) -> AsyncGenerator[ModelItem, None]:
    async for item in items:
        if (piece := _text_of(item)) is not None:
            for sentence in text.take(piece):
                if guarded := await text.check(sentence):
                    yield guarded
        elif isinstance(item, ModelReply):
            if rest := await text.finish():
                yield rest
            yield ModelReply(await _guarded_parts(item.parts, text), item.stop_reason)
        else:
            if type(item) is events.ToolCallDeltaEvent and (rest := await text.finish()):
                yield rest
            yield item


async def _guarded_parts(parts: Sequence[Part], text: GuardedText) -> list[Part]:
    """A part that changed loses what the provider said beside it, such as citations, which may quote it."""
    guarded = iter(await text.again([part.text for part in parts if isinstance(part, TextPart)]))
    kept: list[Part] = []
    for part in parts:
        if not isinstance(part, TextPart) or (new := next(guarded)) == part.text:
            kept.append(part)
        elif new:
            kept.append(TextPart(text=new))
    return kept


async def agent_output(
    items: AsyncIterator[object], guards: Guards, context: TurnContext, size: ReplySize
) -> AsyncGenerator[object, None]:
    text = GuardedText(guards.on_output, context, size) if guards.on_output else None
    tool_names: dict[str, str] = {}
    async for item in items:
        if isinstance(item, events.ToolCallStartEvent):
            tool_names[item.tool_call_id] = item.tool_name
        if isinstance(item, events.ToolResultEvent) and guards.on_tool_result:
            name = tool_names.get(item.tool_call_id, "")
            of_call = ToolContext(**vars(context), tool_call_id=item.tool_call_id, tool_name=name)
            output = await guards.tool_output(of_call, ToolOutput(str(item.result), item.outcome))
            yield item.model_copy(update={"result": output.result, "outcome": output.outcome})
            for event in output.events:
                yield event
        elif text:
            for guarded in await _agent_item(item, text):
                yield guarded
        else:
            yield item
    if text:
        yield await text.finish()


async def _agent_item(item: object, text: GuardedText) -> list[object]:
    if (piece := _text_of(item)) is not None:
        return [await text.check(sentence) for sentence in text.take(piece)]
    match item:
        case events.ToolCallStartEvent() | events.ToolCallDeltaEvent():
            return [await text.finish(), item]
        case events.ExtensionEvent(name="interrupt"):  # A graph's question, which is also the turn's answer.
            return [item.model_copy(update={"payload": await text.within(item.payload)})]
        case events.ResponseCompleteEvent():
            return [await text.finish(), item.model_copy(update={"text": (await text.again([str(item.text)]))[0]})]
        case (
            events.AttemptSupersededEvent()
            | events.ErrorEvent()
            | events.MessageEndEvent(status="failed" | "cancelled")
        ):
            text.drop()
    return [item]


def _text_of(item: Any) -> str | None:
    if isinstance(item, str):
        return item
    return str(item.text) if isinstance(item, events.TextDeltaEvent) else None
