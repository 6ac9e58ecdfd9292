"""A speech server over HTTP, by Supertonic's route or by OpenAI's."""

import ast
import http.client
import json
import re
import unicodedata
import urllib.error
import urllib.request
from typing import Any
from urllib.parse import urlsplit

from turnlog.adapters.speech.port import SpeechError, SpeechTimeoutError
from turnlog.adapters.urls import http_url
from turnlog.commands.runtime.concurrency import call_off_loop
from turnlog.commands.runtime.logger import get_logger
from turnlog.domain.errors import ConfigurationError

_LARGEST_CLIP = 64 * 2**20
_LONGEST_REASON = 200
# Supertonic refuses a whole text for one character that its model lacks, and names them all in a Python list.
_UNKNOWN_CHARACTERS = re.compile(r"unsupported character\(s\): (\[.*\])", re.DOTALL)


class _RefusedError(SpeechError):
    def __init__(self, message: str, *, kind: str, unknown: set[str]) -> None:
        super().__init__(message, kind=kind)
        self.unknown = unknown


class SpeechServer:
    """An address that ends in `/v1` or `/audio/speech` is called in OpenAI's way, and any other in Supertonic's."""

    def __init__(
        self,
        url: str,
        *,
        model: str | None = None,
        lang: str | None = None,
        key: str | None = None,
        timeout: float = 30,
    ) -> None:
        try:
            parts = urlsplit(http_url(url, "Speech"))
            usable = "@" not in parts.netloc
        except ConfigurationError:
            usable = False
        if not usable:
            raise ConfigurationError("Speech is `piper`, or a server's http(s) address with no password in it.")
        path = parts.path.rstrip("/")
        if path.endswith("/v1"):
            path += "/audio/speech"
        self._openai = path.endswith("/audio/speech")
        if not self._openai and not path.endswith("/tts"):
            path += "/v1/tts"
        if (lang and self._openai) or (model and not self._openai):
            raise ConfigurationError("Only OpenAI's speech route takes a model, and only Supertonic's a language.")
        self._url = parts._replace(path=path).geturl()
        self._name = f"the speech server at {parts.netloc}"
        self._model = model or "tts-1"
        self._lang = lang or "en"
        self._key = key.strip() if key else None
        self._timeout = timeout
        self._warned = False

    async def warm_up(self, voice: str | None) -> None:
        """A server keeps itself ready."""

    async def synthesize(self, text: str, voice: str | None, speed: float) -> bytes:
        try:
            return await self._ask(text, voice, speed)
        except _RefusedError as error:
            rest = _without(text, error.unknown)
            if error.unknown.isdisjoint(text) or not any(map(str.isalnum, rest)):
                raise
        if not self._warned:
            self._warned = True
            get_logger().warning("speech_characters_left_out", cause="The server's model lacks them.")
        return await self._ask(rest, voice, speed)

    async def _ask(self, text: str, voice: str | None, speed: float) -> bytes:
        if self._openai:
            fields = {"model": self._model, "input": text, "voice": voice or "alloy"}
        else:
            fields = {"text": text, "voice": voice or "M1", "lang": self._lang}
        return await call_off_loop(lambda: self._post(fields | {"speed": speed, "response_format": "wav"}))

    def _post(self, body: dict[str, Any]) -> bytes:
        request = urllib.request.Request(self._url, json.dumps(body).encode(), {"Content-Type": "application/json"})
        if self._key:
            request.add_unredirected_header("Authorization", f"Bearer {self._key}")
        try:
            with urllib.request.urlopen(request, timeout=self._timeout) as response:
                audio: bytes = response.read(_LARGEST_CLIP + 1)
        except urllib.error.HTTPError as error:
            with error:
                reason = self._reason(error)
            unknown = _unknown_characters(reason)
            # A 4xx is often about the voice, so it is reported once for each voice.
            kind = "characters" if unknown else f"refused {body['voice']}" if error.code < 500 else "server"
            message = f"{self._name} answered {error.code}: {reason[:_LONGEST_REASON]}"
            raise _RefusedError(message, kind=kind, unknown=unknown) from None
        except (OSError, http.client.HTTPException) as error:
            cause = getattr(error, "reason", error)
            if isinstance(cause, TimeoutError):
                raise SpeechTimeoutError(f"{self._name} took over {self._timeout:g} s.", kind="server") from None
            raise SpeechError(f"{self._name} can't be reached: {cause}", kind="server") from None
        if len(audio) > _LARGEST_CLIP:
            raise SpeechError(f"{self._name} sent more than {_LARGEST_CLIP:,} bytes for one clip.", kind="server")
        if audio[:4] != b"RIFF" or audio[8:12] != b"WAVE":
            raise SpeechError(f"{self._name} sent something other than a WAV clip.", kind="server")
        return audio

    def _reason(self, error: urllib.error.HTTPError) -> str:
        try:
            reason = str(json.loads(error.read(2**16))["error"]["message"])
        except (ValueError, LookupError, TypeError, OSError, http.client.HTTPException):
            reason = str(error.reason)
        return reason.replace(self._key, "***") if self._key else reason


def _unknown_characters(reason: str) -> set[str]:
    found = _UNKNOWN_CHARACTERS.search(reason)
    try:
        return set("".join(ast.literal_eval(found[1]))) if found else set()
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return set()


def _without(text: str, unknown: set[str]) -> str:
    """A symbol between two words leaves a space, so that "3≈4" is not read as "34"."""
    marked = text.translate({ord(it): "\0" if unicodedata.category(it)[0] in "SPZ" else None for it in unknown})
    return re.sub(r" {2,}", " ", re.sub(r"(?<=\w)\x00+(?=\w)", " ", marked).replace("\0", "")).strip()
