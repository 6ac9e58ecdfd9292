"""What one vendor's server refuses beyond its wire format's rules, in the words that it uses."""

import re
from dataclasses import dataclass, field

from tests.support.strict_provider.rules import BadRequest, require

_LOW_TO_HIGH = ["low", "medium", "high"]
# The first pattern that matches the start of a name gives the efforts that Responses takes for it.
_EFFORTS = {
    r"o\d|gpt-5(\.1)?-codex(?!-max)": _LOW_TO_HIGH,
    r"gpt-5-pro": ["high"],
    r"gpt-5\.\d-pro": ["medium", "high", "xhigh"],
    r"gpt-5\.1-codex-max": [*_LOW_TO_HIGH, "xhigh"],
    r"gpt-5\.1": ["none", *_LOW_TO_HIGH],
    r"gpt-5\.[2-5]": ["none", *_LOW_TO_HIGH, "xhigh"],
    r"gpt-5\.6|gpt-6-(sol|luna)|gpt-6\.1-terra": ["none", *_LOW_TO_HIGH, "xhigh", "max"],
    r"gpt-6": [*_LOW_TO_HIGH, "xhigh", "max"],
    r"gpt-5": ["minimal", *_LOW_TO_HIGH],
}


def _parts(received):
    contents = (message.get("content") for message in received.messages)
    return [part for content in contents if isinstance(content, list) for part in content]


def _openai_error(message, param=None, code=None, status=400):
    error = {"message": message, "type": "invalid_request_error", "param": param, "code": code}
    return BadRequest(message, status, {"error": error})


def forbids(*fields):
    """A server that checks its body with pydantic, as Mistral's and vLLM's do."""

    def rule(received):
        detail = [
            {"type": "extra_forbidden", "loc": ["body", name], "msg": "Extra inputs are not permitted", "input": value}
            for name, value in received.body.items()
            if name in fields
        ]
        if detail:
            body = {"object": "error", "message": {"detail": detail}, "type": "invalid_request_error"}
            raise BadRequest(f"Extra inputs are not permitted: {[entry['loc'][1] for entry in detail]}", 422, body)

    return rule


def serves_only(wire):
    """A proxy that lacks the other routes."""

    def rule(received):
        if received.wire != wire:
            raise BadRequest("Not Found", 404)

    return rule


def gemini(received):
    for name in ("seed", "store"):
        require(name not in received.body, f'Invalid JSON payload received. Unknown name "{name}": Cannot find field.')
    require(all(part["type"] != "file" for part in _parts(received)), "Invalid content part type: file")
    require(
        not (received.body.get("tools") and "response_format" in received.body),
        "Function calling with a response mime type: 'application/json' is unsupported",
    )


def no_json_schema(received):
    """DeepSeek, which has only `json_object`."""
    kind = received.body.get("response_format", {}).get("type")
    require(kind != "json_schema", "This response_format type is unavailable now")


def no_output_format(received):
    """Some of Claude's models on Bedrock."""
    message = "output_config.format: Extra inputs are not permitted"
    require("format" not in received.body.get("output_config", {}), message)


def openai_models(deployments=None):
    """The rules of OpenAI's models. `deployments` gives the model behind each name of the server's own."""

    def rule(received):
        body, chat = received.body, received.wire == "chat"
        name = (deployments or {}).get(body["model"], body["model"])
        efforts = next((efforts for pattern, efforts in _EFFORTS.items() if re.match(pattern, name)), None)
        if efforts is None:
            return
        if chat and re.search("-pro|-codex", name):
            raise _openai_error("This model is only supported in v1/responses.", "model", status=404)
        taken = [effort for effort in efforts if not (chat and effort == "max")]
        effort = body.get("reasoning_effort") if chat else body.get("reasoning", {}).get("effort")
        if effort is not None and effort not in taken:
            raise _openai_error(
                f"Unsupported value: '{effort}' is not supported with the '{name}' model. "
                f"Supported values are: {', '.join(map(repr, taken))}.",
                "reasoning_effort" if chat else "reasoning.effort",
                "unsupported_value",
            )
        off_by_default = "none" in efforts and re.match(r"gpt-5\.[1-4]", name)
        reasoning = effort != "none" if effort else not off_by_default
        if reasoning and "temperature" in body:
            message = "Unsupported parameter: 'temperature' is not supported with this model."
            raise _openai_error(message, "temperature", "unsupported_parameter")
        if reasoning and chat and body.get("tools") and re.match(r"gpt-(5\.[46]|6)", name):
            message = f"Function tools with reasoning_effort are not supported for {name}. Use /v1/responses instead."
            raise _openai_error(message, "reasoning_effort")

    return rule


def cached_prefix(received):
    """The items that OpenAI can cache. From gpt-6.2, `instructions` follow the input and are not among them."""
    body = received.body
    leads = "instructions" in body and not re.match(r"gpt-6\.[23]", body["model"])
    return [body["instructions"], *received.messages] if leads else received.messages


def azure(received):
    if received.wire == "chat" and any(part["type"] == "file" for part in _parts(received)):
        raise _openai_error("Invalid Value: 'file'. This model does not support file content types.", "messages")


def cloud_claude(received):
    """Claude on Bedrock or Vertex."""
    require("cache_control" not in received.body, "cache_control: Extra inputs are not permitted")


@dataclass
class Containers:
    """Anthropic's code execution. `live` holds the ids of the containers that have not expired."""

    live: set = field(default_factory=set)

    def __call__(self, received):
        given = received.body.get("container")
        container = given.get("id") if isinstance(given, dict) else given
        blocks = _parts(received)
        started = {block["id"] for block in blocks if block.get("name") == "code_execution"}
        pending = started - {block.get("tool_use_id") for block in blocks}
        require(
            container or not pending,
            "container_id is required when there are pending tool uses generated by code execution with tools.",
        )
        runs_code = any(tool.get("type", "").startswith("code_execution") for tool in received.body.get("tools", ()))
        require(runs_code or not given, "container: only a request with the code execution tool may have one")
        if container and container not in self.live:
            message = f"Container not found: {container}"
            raise BadRequest(message, 404, {"type": "error", "error": {"type": "not_found_error", "message": message}})


@dataclass(frozen=True)
class Dialect:
    """A vendor's rules, with the name and the arguments of a model that reaches it."""

    wires: tuple
    rules: tuple
    model: str
    options: dict = field(default_factory=dict)


DIALECTS = {
    "openai": Dialect(("chat", "responses"), (openai_models(),), "gpt-6.2-sol", {"api": "auto"}),
    "azure": Dialect(
        ("chat", "responses"),
        (azure, openai_models({"prod-chat": "gpt-6-sol"})),
        "prod-chat",
        {"api": "auto", "provider": "azure", "base_model": "gpt-6-sol"},
    ),
    "gemini": Dialect(("chat",), (serves_only("chat"), gemini), "gemini-2.5-flash", {"provider": "google"}),
    "mistral": Dialect(
        ("chat",),
        (serves_only("chat"), forbids("stream_options", "seed", "max_completion_tokens")),
        "mistral-large-latest",
    ),
    "bedrock": Dialect(("anthropic",), (cloud_claude,), "claude-sonnet-4-5"),
}
