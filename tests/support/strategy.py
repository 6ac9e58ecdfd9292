"""A model that makes the tool calls a test asks for, a small catalog, and plans."""

import json

from tests.support.turns import collect, of_type
from turnlog.testing import ScriptedModel, ToolCall

LISTS = {
    name: {f"GENE_{number:04d}" for number in range(start, stop, stride)}
    for name, (start, stop, stride) in {
        "A": (0, 60, 2),
        "B": (0, 90, 3),
        "C": (0, 100, 5),
        "D": (40, 70, 1),
        "nothing": (0, 0, 1),
    }.items()
}
ARITHMETIC = {
    "UNION": lambda left, right: left | right,
    "INTERSECT": lambda left, right: left & right,
    "MINUS": lambda left, right: left - right,
    "RMINUS": lambda left, right: right - left,
    "LONLY": lambda left, right: left,
    "RONLY": lambda left, right: right,
}


def write_catalog(folder, lists=LISTS):
    folder.mkdir(exist_ok=True)
    for name, ids in lists.items():
        (folder / f"{name}.txt").write_text("".join(f"{gene}\n" for gene in sorted(ids)))
    return folder


def search(name, step_id=None, **parameters):
    return {"id": step_id or name.lower(), "searchName": name, "parameters": parameters}


def joined(left, operator, right):
    return {"id": f"{left['id']}_{right['id']}", "operator": operator, "primaryInput": left, "secondaryInput": right}


PLAN = {"recordType": "gene", "root": joined(joined(search("A"), "UNION", search("B")), "MINUS", search("C"))}
PLAN_RESULT = (LISTS["A"] | LISTS["B"]) - LISTS["C"]


def obedient_model():
    """Makes the calls that a message lists as JSON, all in one reply. The requests that it got are in `.requests`."""

    async def script(request):
        model.requests.append(request)
        last = request.messages[-1]
        if last.role == "user" and last.text.startswith("[["):
            for name, arguments in json.loads(last.text):
                yield ToolCall(name, arguments)
        else:
            yield "Done."

    model = ScriptedModel(script)
    model.requests = []
    return model


class Chat:
    """One conversation with `obedient_model`. Each use is a turn."""

    def __init__(self, client, stream_id="main", **options):
        self.client, self.stream_id, self.options = client, stream_id, options
        self.operation_id, self.events = None, []

    async def start(self, *calls):
        started = await self.client.start_chat_stream(
            json.dumps(calls), self.stream_id, domain="strategy", **self.options
        )
        return started.operation_id

    async def calls(self, *calls):
        self.operation_id = await self.start(*calls)
        self.events = await collect(self.client, self.operation_id)
        assert self.events[-1].status == "completed", self.events[-3:]
        results = {event.tool_call_id: event.result for event in of_type(self.events, "tool_call_end")}
        return [json.loads(results[call.tool_call_id]) for call in of_type(self.events, "tool_call_start")]

    async def call(self, tool, /, **arguments):
        [result] = await self.calls((tool, arguments))
        return result

    async def ok(self, tool, /, **arguments):
        result = await self.call(tool, **arguments)
        assert result["ok"], result
        return result

    async def search(self, name, **parameters):
        return (await self.ok("create_step", search_name=name, parameters=parameters))["stepId"]

    async def combine(self, left, operator, right, **arguments):
        return (await self.ok("create_step", **combination(left, operator, right), **arguments))["stepId"]

    async def view(self, **moment):
        return await self.client.strategies.get(self.stream_id, **moment)

    @property
    def extracted(self):
        """The last turn's protocol events, as names and payloads."""
        return [(event.name, event.payload) for event in self.events if event.type == "extension"]


def combination(left, operator, right):
    return {"primary_input_step_id": left, "operator": operator, "secondary_input_step_id": right}


class Sketch:
    """What a strategy should be, in plain Python: each step is a list's name, or (left, operator, right)."""

    def __init__(self):
        self.steps, self.past = {}, []

    @property
    def roots(self):
        used = {source for step in self.steps.values() if isinstance(step, tuple) for source in step[::2]}
        return sorted(self.steps.keys() - used)

    def result(self, step_id):
        step = self.steps[step_id]
        if isinstance(step, str):
            return LISTS[step]
        return ARITHMETIC[step[1]](self.result(step[0]), self.result(step[2]))

    @property
    def counts(self):
        return {step_id: len(self.result(step_id)) for step_id in self.steps}

    def needs(self, step_id, other):
        step = self.steps[step_id]
        return step_id == other or (isinstance(step, tuple) and any(self.needs(side, other) for side in step[::2]))

    def become(self, steps):
        if steps != self.steps:
            self.past.append(self.steps)
            self.steps = steps

    async def edit_at_random(self, random, call):
        """One edit, legal or not, through `call(tool, **arguments)`. It must succeed just when it is legal."""
        kinds = ["search"] * 4 + ["combine"] * 5 + ["update", "update", "delete", "undo", "undo", "join", "clear"]
        kind = random.choice(kinds if self.steps else ["search", "search", "undo"])
        name, operator = random.choice(sorted(LISTS)), random.choice(sorted(ARITHMETIC))
        target = random.choice(sorted(self.steps) or [None])
        if kind == "search":
            self.become({**self.steps, (await call("create_step", search_name=name))["stepId"]: name})
        elif kind == "combine":
            left, right = (random.choice([target, *self.roots * 3]) for _ in "lr")
            result = await call("create_step", **combination(left, operator, right))
            assert result["ok"] == (left != right and {left, right} <= set(self.roots))
            if result["ok"]:
                self.become({**self.steps, result["stepId"]: (left, operator, right)})
        elif kind == "update":
            old = self.steps[target]
            new = name if isinstance(old, str) else (old[0], operator, old[2])
            arguments = {"search_name": name} if isinstance(old, str) else {"operator": operator}
            assert (await call("update_step", step_id=target, **arguments))["ok"]
            self.become({**self.steps, target: new})
        elif kind == "delete":
            kept = {key: step for key, step in self.steps.items() if not self.needs(key, target)}
            assert (await call("delete_step", step_id=target))["ok"] == bool(kept)
            self.become(kept or self.steps)
        elif kind == "undo":
            assert (await call("undo_last_change"))["ok"] == bool(self.past)
            self.steps = self.past.pop() if self.past else self.steps
        elif kind == "join":
            assert (await call("ensure_single_output", operator=operator))["ok"]
            listed = (await call("list_current_steps"))["steps"]
            left, *others = self.roots
            joins = {}
            for step, right in zip(listed[len(self.steps) :], others, strict=True):
                joins[step["stepId"]], left = (left, operator, right), step["stepId"]
            self.become({**self.steps, **joins})
        else:
            assert (await call("clear_strategy", confirm=True))["ok"]
            self.become({})
