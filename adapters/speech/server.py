"""A speech server over HTTP, by Supertonic's route or by OpenAI's."""

import http.client
import json
import urllib.error
import urllib.request
from typing import Any
from urllib.parse import urlsplit

from turnlog.adapters.speech.port import SpeechError, SpeechTimeoutError
from turnlog.commands.runtime.concurrency import call_off_loop
from turnlog.domain.errors import ConfigurationError

_LARGEST_CLIP = 64 * 2**20
_LONGEST_REASON = 200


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
            parts = urlsplit(url)
            usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and not parts.username
        except ValueError:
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

    async def warm_up(self, voice: str | None) -> None:
        """A server keeps itself ready."""

    async def synthesize(self, text: str, voice: str | None, speed: float) -> bytes:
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
            # A 4xx is often about the voice, so it is reported once for each voice.
            kind = f"refused {body['voice']}" if error.code < 500 else "server"
            raise SpeechError(f"{self._name} answered {error.code}: {reason}", kind=kind) from None
        except (OSError, http.client.HTTPException) as error:
            cause = getattr(error, "reason", error)
            if isinstance(cause, TimeoutError):
                raise SpeechTimeoutError(f"{self._name} took over {self._timeout:g} s.", kind="server") from None
            raise SpeechError(f"{self._name} can't be reached: {cause}", kind="server") from None
        if audio[:4] != b"RIFF" or audio[8:12] != b"WAVE" or len(audio) > _LARGEST_CLIP:
            raise SpeechError(f"{self._name} sent something other than a WAV clip.", kind="server")
        return audio

    def _reason(self, error: urllib.error.HTTPError) -> str:
        try:
            reason = str(json.loads(error.read(2**16))["error"]["message"])
        except (ValueError, LookupError, TypeError, OSError, http.client.HTTPException):
            reason = str(error.reason)
        return (reason.replace(self._key, "***") if self._key else reason)[:_LONGEST_REASON]
