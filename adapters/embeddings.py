"""Sentence embeddings from a local ONNX model."""

import hashlib
import json
import threading
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from turnlog.domain.errors import ConfigurationError, MissingExtraError

_PACKAGES = {"onnxruntime": "onnxruntime", "tokenizers": "tokenizers", "huggingface_hub": "huggingface-hub"}
_WEIGHTS = ("onnx/model.onnx", "model.onnx")
_ONNX_PUBLISHER = "Xenova"
"""Publishes ONNX exports of the sentence-transformers models under the same names."""
_MOST_TOKENS = 256
_MOST_CHARS = 16 * _MOST_TOKENS

_Files = Callable[[str], Path | None]


class OnnxEmbedder:
    """`model` is a name on the Hugging Face Hub, or a folder with `tokenizer.json` and `model.onnx`."""

    def __init__(self, model: str) -> None:
        if any(find_spec(module) is None for module in (*_PACKAGES, "numpy")):
            raise MissingExtraError("Memory with embeddings", *_PACKAGES.values(), "numpy")
        self._model = model
        self._lock = threading.Lock()
        self._loaded: _Model | None = None

    @property
    def name(self) -> str:
        return self._ready().name

    def load(self) -> None:
        self._ready()

    def embed(self, text: str) -> bytes:
        return self._ready().embed(text)

    def index(self, vectors: Sequence[bytes]) -> "_Matrix":
        return _Matrix(vectors)

    def _ready(self) -> "_Model":
        with self._lock:
            if self._loaded is None:
                weights, files = _locate(self._model)
                try:
                    model = _Model(weights, files)
                    model.embed("A trial, so that a model of the wrong kind fails now.")
                except Exception as error:  # Both libraries raise plain exceptions.
                    cause = str(error).partition("\n")[0][:200]
                    raise ConfigurationError(f"The embedding model {self._model} can't be used: {cause}") from None
                self._loaded = model
            return self._loaded


class _Model:
    def __init__(self, weights: Path, files: _Files) -> None:
        import onnxruntime  # type: ignore[import-untyped]
        from tokenizers import Tokenizer, Truncation

        vocabulary = files("tokenizer.json")
        if vocabulary is None:
            raise ValueError("it has no tokenizer.json")
        tokenizer = Tokenizer.from_file(str(vocabulary))
        tokenizer.padding, tokenizer.truncation = None, Truncation(max_length=_MOST_TOKENS)
        self._tokenizer = tokenizer.compile()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        self._session = onnxruntime.InferenceSession(str(weights), options, providers=["CPUExecutionProvider"])
        self._inputs = [wanted.name for wanted in self._session.get_inputs()]
        pooling = files("1_Pooling/config.json")
        self._first_token = bool(pooling and json.loads(pooling.read_bytes()).get("pooling_mode_cls_token"))
        # Named by its weights, so that the name is the same whether it came from the Hub or from a folder.
        with weights.open("rb") as file:
            self.name = f"onnx-{hashlib.file_digest(file, 'sha256').hexdigest()[:12]}"

    def embed(self, text: str) -> bytes:
        import numpy as np

        # One text at a time: padding a batch costs more than it saves on a CPU, and would change the last digits.
        ids = np.array([self._tokenizer.encode(text[:_MOST_CHARS]).ids], dtype=np.int64)
        given = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        vector = self._session.run(None, {name: given[name] for name in self._inputs})[0][0]
        if vector.ndim == 2:
            vector = vector[0] if self._first_token else vector.mean(axis=0)
        return bytes(np.rint(vector * (127 / (np.abs(vector).max() or 1))).astype(np.int8).tobytes())


class _Matrix:
    def __init__(self, vectors: Sequence[bytes]) -> None:
        self._rows = _unit_rows(vectors)

    def nearest(self, vector: bytes, count: int) -> tuple[list[tuple[int, float]], float]:
        import numpy as np

        # Not `@`, whose BLAS starts a thread for each core.
        cosines = np.einsum("ij,j->i", self._rows, _unit_rows([vector])[0])
        best = np.argsort(-cosines, kind="stable")[:count]
        return list(zip(best.tolist(), cosines[best].tolist(), strict=True)), float(cosines.mean())


def _unit_rows(vectors: Sequence[bytes]) -> Any:
    import numpy as np

    rows = np.frombuffer(b"".join(vectors), dtype=np.int8).reshape(len(vectors), -1).astype(np.float32)
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1)


def _locate(model: str) -> tuple[Path, _Files]:
    """The path of the weights, and a function that finds the model's other files."""
    folder = Path(model).expanduser()
    if folder.is_dir() or model.startswith((".", "/", "~")):
        if weights := next((folder / name for name in _WEIGHTS if (folder / name).is_file()), None):
            return weights, lambda name: folder / name if (folder / name).is_file() else None
        raise ConfigurationError(f"There is no model.onnx or onnx/model.onnx in the embeddings folder {model}.")
    repository = model if "/" in model else f"sentence-transformers/{model}"
    publisher, _, name = repository.partition("/")
    repositories = [repository, f"{_ONNX_PUBLISHER}/{name}"] if publisher == "sentence-transformers" else [repository]
    for cached in (True, False):  # Look in the cache first, so that a cached model needs no network.
        for source in repositories:
            if weights := next(filter(None, (_from_hub(source, file, cached) for file in _WEIGHTS)), None):
                return weights, _hub_files([repository, source], cached)
    raise ConfigurationError(
        f"The embedding model {model} can't be found. Give a folder, or the name of a model on the Hugging Face Hub "
        "that has onnx/model.onnx, and check the network."
    )


def _hub_files(repositories: Sequence[str], cached: bool) -> _Files:
    def find(file: str) -> Path | None:
        # For a cached model, only a missing tokenizer is downloaded: the first download may have been cut short.
        tries = (True, False) if file == "tokenizer.json" or not cached else (True,)
        return next(filter(None, (_from_hub(source, file, local) for local in tries for source in repositories)), None)

    return find


def _from_hub(repository: str, file: str, cached: bool) -> Path | None:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(repository, file, local_files_only=cached))
    except Exception:  # The hub's errors share no base class, and each means that the file is unavailable.
        return None
