"""Makes each hint work when it is pasted into the same shell.

Any layer may end a sentence with a colon and `turnlog COMMAND ARGS`. It can't know how the program was called, so the
`--app` and `--dsn` are added here, as the sentence is printed.
"""

import os
import re
import shlex
from collections.abc import Iterable
from urllib.parse import unquote

from turnlog.adapters.urls import hide_passwords
from turnlog.domain.errors import ConfigurationError

# Messages quote users' text with `repr`. Matching that first keeps whatever it holds from counting as a hint.
_QUOTED = r"""(?<!\w)(?:'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")(?!\w)"""
_WORD = r"""(?:[\w@%+=:,./-]|'[^']*'|"[^"]*")+?"""
_HINT = re.compile(rf"{_QUOTED}|(?<=: )(?P<hint>turnlog (?P<name>[a-z-]+)(?: {_WORD})*?)(?:\.?$|(?P<more>\. ))", re.M)
_UNKNOWN_DSN = "DSN"
_NO_PASSWORD = "no password supplied"  # libpq's words

# The process's own, and no context variable, since the repl prints from another thread.
_commands: set[str] = set()
_carried: dict[str, str] = {}


def begin(commands: Iterable[str]) -> None:
    """Start an invocation. Only these words after `turnlog` make a hint."""
    _commands.clear()
    _commands.update(commands)
    _carried.clear()


def carry(flag: str, value: str | None) -> None:
    """From now on, each hint that lacks this flag gets it."""
    if value is not None:
        _carried[flag] = value


def carries_flags() -> bool:
    return bool(_carried)


def pasteable(message: str) -> str:
    """The message with each hint completed. Never pass what a user or a model wrote.

    What follows a hint on its line becomes a shell comment, so the line can be copied to its end.
    """
    return _HINT.sub(
        lambda found: _completed(found["hint"]) + "  # " * bool(found["more"]) if _is_hint(found) else found[0], message
    )


def without_hints(message: str) -> str:
    """The message up to the sentence that has its first hint."""
    found = next(filter(_is_hint, _HINT.finditer(message)), None)
    return "".join(message[: found.start()].rpartition(". ")[:2]).rstrip() if found else message


def password_advice(error: str) -> str:
    """A sentence to add to an error that a pasted hint gets for want of its password."""
    advice = " Add the password to the DSN, or set PGPASSWORD: a printed command never holds it."
    return advice if _NO_PASSWORD in error and "--dsn" in _carried else ""


def _is_hint(found: re.Match[str]) -> bool:
    return found["name"] in _commands


def _completed(hint: str) -> str:
    has = {word.partition("=")[0] for word in re.findall(rf" ({_WORD})(?= |$)", hint)}
    if "--help" in has:
        return hint
    lacking = {flag: value for flag, value in sorted(_carried.items()) if flag not in has}
    return hint + "".join(f" {flag} {(_dsn if flag == '--dsn' else _quoted)(value)}" for flag, value in lacking.items())


def _dsn(dsn: str) -> str:
    """The DSN as a word for the shell, with no password."""
    public = _without_password(dsn)
    if public != dsn:
        # It most likely came from this variable, and then the shell can put the password back.
        for name in sorted(os.environ):
            if os.environ[name] == dsn and re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII):
                return f'"${name}"'
    return _quoted(public)


def _without_password(dsn: str) -> str:
    from turnlog.adapters.store.dsn import is_postgres, postgres_doubt, postgres_url

    if not is_postgres(dsn):
        is_path = os.path.exists(dsn.removeprefix("sqlite:///"))
        return dsn if is_path or hide_passwords(dsn) == dsn else _UNKNOWN_DSN
    try:
        url = postgres_url(dsn)
    except (ConfigurationError, ImportError):
        return _UNKNOWN_DSN
    if postgres_doubt(url):
        return _UNKNOWN_DSN
    place, _, query = re.sub(r"^(postgresql://[^:@/]*):[^@/]*@", r"\1@", url).partition("?")
    options = [option for option in query.split("&") if not re.match(r"[^=]*(password|secret|_key)=", unquote(option))]
    public = f"{place}?{'&'.join(options)}".removesuffix("?")
    return dsn if public == url else public


def _quoted(word: str) -> str:
    if word.isprintable():
        return shlex.quote(word)
    escaped = (chr(byte) if 32 <= byte < 127 and byte not in b"'\\" else f"\\x{byte:02x}" for byte in os.fsencode(word))
    return f"$'{''.join(escaped)}'"
