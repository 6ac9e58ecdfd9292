"""Tools: typed Python functions that a model may call."""

import inspect
import json
import re
import types
import typing
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, overload

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, ValidationError, create_model

from turnlog.commands.agent.approval_rule import ApprovalRule, BoundRule
from turnlog.commands.agent.context import ToolContext
from turnlog.commands.agent.later_results import LONGEST_WAIT_SECONDS
from turnlog.commands.ports.model import ToolSpec
from turnlog.commands.runtime.callbacks import call, refuse_generator
from turnlog.domain.content import unshared
from turnlog.domain.errors import ConfigurationError, ToolError
from turnlog.domain.events.turn import Approver, OnNewMessage
from turnlog.domain.schemas import with_plain_root
from turnlog.domain.text import canonical_json, estimate_tokens
from turnlog.domain.turn.arguments import decoded

_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")


@dataclass(frozen=True, kw_only=True)
class Tool:
    """A tool that a model may call. `@tool` makes one, and describes the options.

    Raises:
        ConfigurationError: The name, approver, timeout or approval rule is not valid.
    """

    spec: ToolSpec
    """The name, description and parameters' JSON schema that the model is sent."""
    run: Callable[[ToolContext, dict[str, Any]], Awaitable[Any]]
    """Runs a call, and gives a string, a `ToolOutput`, or anything that can be JSON."""
    parse: Callable[[dict[str, Any]], dict[str, Any]] = dict
    """Checks the model's arguments, and gives those for `run`. Raises `ToolError`."""
    idempotent: bool = False
    """Safe to run again after a crash, or when an aggregate in its output turns out to be stale."""
    needs_approval: ApprovalRule = False
    approver: Approver = "user"
    timeout: float | None = None
    sequential: bool = False
    """Such tools run one at a time, in the order of the calls."""
    function: Callable[..., Any] | None = field(default=None, repr=False)
    """The decorated function, if there is one."""
    extract: bool = True
    """Whether extractors may derive events from its results."""
    runs_on: Literal["server", "client"] = "server"
    on_new_message: OnNewMessage = "deny"

    @property
    def name(self) -> str:
        """The name by which the model calls it."""
        return self.spec.name

    @cached_property
    def _tokens(self) -> int:
        spec = self.spec
        return estimate_tokens(spec.name + spec.description + canonical_json(with_plain_root(spec.parameters)))

    def __post_init__(self) -> None:
        if not _NAME.fullmatch(self.name):
            raise ConfigurationError(f"A tool's name is 1 to 64 letters, digits, _ or -, and {self.name!r} is not.")
        if self.approver not in ("user", "operator"):
            raise ConfigurationError(f"The approver of {self.name} is 'user' or 'operator', not {self.approver!r}.")
        if self.runs_on not in ("server", "client"):
            raise ConfigurationError(f"{self.name} runs on 'server' or 'client', not {self.runs_on!r}.")
        if self.on_new_message not in ("deny", "wait"):
            raise ConfigurationError(f"on_new_message of {self.name} is 'deny' or 'wait', not {self.on_new_message!r}.")
        if self.runs_on == "client" and (self.timeout or 0) > LONGEST_WAIT_SECONDS:
            raise ConfigurationError(f"The timeout of {self.name} is at most ten years, not {self.timeout}.")
        if self.timeout is not None and not self.timeout > 0:
            raise ConfigurationError(f"The timeout of {self.name} must be above 0 seconds, not {self.timeout}.")
        if callable(self.needs_approval):
            BoundRule(self.needs_approval, self.name, self.spec.parameters)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Call the decorated function directly, as its own tests would."""
        if self.function is None:
            raise TypeError(f"The tool {self.name} is not a Python function.")
        return self.function(*args, **kwargs)


@overload
def tool(function: Callable[..., Any], /) -> Tool: ...
@overload
def tool(
    *,
    name: str | None = None,
    description: str | None = None,
    idempotent: bool = False,
    needs_approval: ApprovalRule = False,
    approver: Approver = "user",
    timeout: float | None = None,
    sequential: bool = False,
    extract: bool = True,
    runs_on: Literal["server", "client"] = "server",
    on_new_message: OnNewMessage = "deny",
) -> Callable[[Callable[..., Any]], Tool]: ...
def tool(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Make a tool of a typed function, sync or async. Use it as `@tool`, or as `@tool(...)` with options.

    Args:
        function: The function. Its parameters become the tool's JSON schema, except one of the type `ToolContext`.
        **options: Any of those below.

    Keyword Args:
        name: 1 to 64 letters, digits, `_` or `-`. By default the function's name.
        description: What the model reads. By default the function's docstring.
        idempotent: The tool is safe to run again after a crash. Otherwise such a call gets the outcome `unknown`.
        needs_approval: True, or a callback that says whether this call does. It takes `(arguments)`, `(ctx,
            arguments)`, or some of the tool's own parameters by name.
        approver: `user`, or `operator` if only an operator may approve. That implies `needs_approval`, unless it
            is given.
        timeout: In seconds. By default the setting `tool_timeout_seconds`.
        sequential: Such tools run one at a time, in the order of the calls.
        extract: With False, no event such as `reasoning` or `graph_plan` is derived from its results.
        runs_on: With `client` the function is never called. The turn waits until the client resolves the call, or for
            `timeout`, which is then by default `result_timeout_seconds`.
        on_new_message: With `wait` the user's next message queues behind this call's approval, or its wait for the
            client. By default that message denies the call.

    Returns:
        The `Tool`, or without `function` a decorator that makes one. Calling a `Tool` calls the function.

    Raises:
        ConfigurationError: The function is a generator, an option is not valid, or a parameter has no keyword or no
            JSON schema.
    """
    if function is None:
        return lambda function: _from_function(function, **options)
    return _from_function(function, **options)


def as_tools(candidates: Sequence[Tool | Callable[..., Any]] | Tool) -> list[Tool]:
    if isinstance(candidates, Tool):
        return [candidates]
    return [item if isinstance(item, Tool) else _from_function(item) for item in candidates]


def read_arguments(tool: Tool, sent: dict[str, Any]) -> dict[str, Any]:
    """The arguments for `tool.run`, which share nothing with those that the history holds. Raises `ToolError`."""
    if tool.parse is not dict:  # A tool that checks its arguments may take a string of JSON as it is.
        with suppress(ToolError):
            return tool.parse(unshared(sent))
    return tool.parse(decoded(sent, tool.spec.parameters))


def tokens_of(tools: Iterable[Tool]) -> int:
    """About what it takes to offer them. Each tool is measured once, and not for every turn."""
    return sum(tool._tokens for tool in tools)


def find_tool(tools: Mapping[str, Tool], name: str) -> Tool:
    if name not in tools:
        raise ToolError(f"There is no tool {name!r}. The tools are: {', '.join(tools) or 'none'}.")
    return tools[name]


def _from_function(
    function: Callable[..., Any], *, name: str | None = None, description: str | None = None, **options: Any
) -> Tool:
    if not callable(function):
        raise ConfigurationError(f"A tool is a function, and {function!r} is not.")
    tool_name = name or str(getattr(function, "__name__", ""))
    refuse_generator(f"The tool {tool_name}", function)
    try:
        context_names, model = _parameters(tool_name, function)
        schema = _without_titles(model.model_json_schema())
    except (NameError, PydanticUserError) as error:
        cause = str(error).splitlines()[0]
        raise ConfigurationError(f"The parameters of the tool {tool_name} have no JSON schema: {cause}") from error

    def parse(arguments: dict[str, Any]) -> dict[str, Any]:
        try:
            try:
                parsed = model.model_validate(arguments)
            except ValidationError:  # A strict model takes a date or an enum from a string only when it reads JSON.
                parsed = model.model_validate_json(json.dumps(arguments))
        except ValidationError as error:
            faults = "; ".join(f"{'.'.join(map(str, item['loc']))}: {item['msg']}" for item in error.errors()[:10])
            raise ToolError(f"Invalid arguments for {tool_name}: {faults}") from None
        named = {str(info.alias): getattr(parsed, key) for key, info in model.model_fields.items()}
        return {**(parsed.model_extra or {}), **named}

    async def run(context: ToolContext, arguments: dict[str, Any]) -> Any:
        return await call(function, **{**arguments, **dict.fromkeys(context_names, context)})

    options.setdefault("needs_approval", options.get("approver") == "operator")
    spec = ToolSpec(tool_name, description or inspect.getdoc(function) or "", schema)
    return Tool(spec=spec, run=run, parse=parse, function=function, **options)


def _parameters(tool_name: str, function: Callable[..., Any]) -> tuple[list[str], type[BaseModel]]:
    """The parameters that take the context, and a model of the others."""
    context_names: list[str] = []
    fields: dict[str, Any] = {}
    takes_more = False
    for parameter in inspect.signature(function, eval_str=True).parameters.values():
        hint = Any if parameter.annotation is parameter.empty else parameter.annotation
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.POSITIONAL_ONLY):
            raise ConfigurationError(f"The parameter {parameter.name} of the tool {tool_name} must have a keyword.")
        if parameter.kind is parameter.VAR_KEYWORD:
            takes_more = True
        elif _is_context(hint):
            context_names.append(parameter.name)
        else:
            default = ... if parameter.default is parameter.empty else parameter.default
            # Under an alias, since a name such as `json` or `_id` can't be a model's field.
            fields[f"field_{len(fields)}"] = (typing.Annotated[hint, Field(alias=parameter.name)], default)
    # NaN is above no limit, so it would pass any rule that compares.
    config = ConfigDict(extra="allow" if takes_more else "forbid", coerce_numbers_to_str=True, allow_inf_nan=False)
    return context_names, create_model("Arguments", __config__=config, **fields)


def _is_context(hint: Any) -> bool:
    if typing.get_origin(hint) in (typing.Union, types.UnionType):
        return any(map(_is_context, typing.get_args(hint)))
    return hint in ToolContext.__mro__[:-1]


def _without_titles(schema: dict[str, Any]) -> dict[str, Any]:
    """Generated titles only repeat the names, and cost tokens in every request."""
    schema.pop("title", None)
    for definition in schema.get("properties", {}).values():
        definition.pop("title", None)
    return schema
