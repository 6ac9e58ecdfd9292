"""Detects passwords and keys by pattern. In doubt, it treats a text as secret."""

import re
from typing import Any

from turnlog.domain.memory.node import spell
from turnlog.domain.memory.ops import NODE_OPS, Op
from turnlog.domain.right_of_way import substitute

HIDDEN = "[secret]"

_NAMES = (
    r"pass ?(?:words?|phrases?|codes?|keys?)|passwd|pwd|cvv|cvc|passwort|kennwort|contraseña|mot de passe|senha"
    r"|(?:api|access|secret|private|ssh|signing|encryption|licen[cs]e|recovery) ?keys?"
    r"|(?:api|access|auth|bearer|refresh|session|bot|github|gitlab|slack) ?tokens?|(?:client|app|api|jwt) ?secrets?"
    r"|(?:seed|recovery) ?phrases?|(?:pin|security|recovery|backup|access|door|alarm) (?:codes?|numbers?)"
)
_NON_LATIN_NAMES = "пароль|密码|密碼|パスワード|暗証番号|비밀번호"
_NAME = rf"(?<![^\W_])(?:{_NAMES.replace(' ?', '[ _-]?')})(?![^\W_])|{_NON_LATIN_NAMES}"
_MENTION = re.compile(_NAME, re.IGNORECASE)
_FIELD = re.compile(r"(?:^| )(?:secrets?|token|credentials?|pin|otp|pass|pw|authorization|ssn)(?: value)?$")
_ONE_LONG_WORD = re.compile(r"\S{6,}")
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|[\W_]+")
_REST_OF_SENTENCE = r"(?:[^\s.]|\.(?=\S)|[ \t])+"
_STATED = re.compile(
    # "password for the router is ...", "password hunter2", "PIN is 4821", "token=..."
    rf"(?P<name>(?:{_NAME})(?:[^\n.:=]{{0,40}}?(?:\b(?:is|was|are|to|ist|es|est|é)\b|[:=：是は])\s*|\s+(?=\S*\d))"
    r"|(?<![^\W_])(?:pin\b[^\n.\d]{0,24}(?=\d{4})"
    r"|(?:token|secret|key|credentials?|pw|pass)[\"']?\s{0,4}(?:is\b|[:=])\s{0,4}(?=\S{0,64}\d)(?=\S{6})))"
    rf"{_REST_OF_SENTENCE}",
    re.IGNORECASE,
)
_SHAPED = re.compile(
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,8}-----[\s\S]*?(?:-----END [A-Z ]{0,40}-----|\Z)"
    r"|(?<![\w-])(?:(?:[spr]k|xox[a-z]|glpat)[-_]|(?:gh[pousr]|github_pat|hf|npm|whsec)_)[\w-]{12,}"
    r"|\b(?:AKIA|ASIA)[A-Z0-9]{16}\b|\bAIza[\w-]{30,}|(?<![\w-])eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*"
    r"|\bBearer [\w.~+/-]{16,}=*|(?<=://)[^\s/:@]{0,64}:[^\s/@]{1,128}(?=@)",
    re.ASCII,
)
_LONG_RUN = re.compile(r"[A-Za-z0-9+_]{32,}={0,2}")
_CARD = re.compile(r"(?<![\d-])[3-6]\d{3}(?:[ -]?\d){11,12}(?![\d-])")


def redact(text: str) -> str:
    """The text with `[secret]` in place of each secret."""
    text = substitute(_SHAPED, lambda _: HIDDEN, text)
    text = substitute(_LONG_RUN, lambda run: HIDDEN if _looks_random(run[0]) else run[0], text)
    text = substitute(_CARD, lambda number: HIDDEN if _passes_luhn(number[0]) else number[0], text)
    return substitute(_STATED, lambda stated: stated["name"] + HIDDEN, text)


def speaks_of_secrets(text: str) -> bool:
    """Stricter than `redact`, for free text in which a password could stand anywhere."""
    return bool(_MENTION.search(text)) or redact(text) != text


def without_secrets(op: Op) -> Op:
    """The op with `[secret]` for each secret value. One that is about a secret keeps only its type."""
    payload = op["payload"]
    titles = [op.get("label"), payload.get("id"), payload.get("type"), payload.get("name")]
    # A reminder to change a password, or the steps to reset one, name a secret without holding it.
    holds_one = op["type"] == "upsert_node" and any(_is_secret(title, payload.get("name")) for title in titles)
    if holds_one or (op["type"] in NODE_OPS and _hide(payload.get("id")) != payload.get("id")):
        return {"type": op["type"], "payload": {"id": HIDDEN}}
    hidden: Op = _hide(op)
    return hidden


def _hide(value: Any) -> Any:
    if isinstance(value, dict):
        return {redact(key): HIDDEN if _is_secret(key, item) else _hide(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_hide(item) for item in value]
    return redact(value) if isinstance(value, str) else value


def _is_secret(name: Any, value: Any) -> bool:
    if not isinstance(name, str):
        return False
    words = _WORD_BREAK.sub(" ", name).strip().lower()
    # A key may also be "C major" or "under the mat", so its value decides.
    is_key = words.rpartition(" ")[2] in ("key", "keys") and _ONE_LONG_WORD.fullmatch(spell(value))
    return bool(is_key or _MENTION.search(words) or _FIELD.search(words))


def _looks_random(run: str) -> bool:
    return sum(map(str.isdigit, run)) >= 3 and sum(map(str.isalpha, run)) >= 3 and run.count("_") < 3


def _passes_luhn(number: str) -> bool:
    digits = [int(character) for character in reversed(number) if character.isdigit()]
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0
