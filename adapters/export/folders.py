"""Finds the export files in a folder. Every call blocks."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from turnlog.adapters.export import files, lines
from turnlog.domain.errors import NotFoundError

_EXPORT_NAME = re.compile(r"\.(jsonl|ndjson)(\.(gz|txt|zip|bz2|xz|zst))*$", re.IGNORECASE)
_LEFT_BY_TOOLS = re.compile(r"^[.#]|^__(MACOSX|pycache)__$|(~|\.bak|\.orig)$")


def exports_in(folder: Path) -> list[Path]:
    """By name, subfolders included. A file counts if it is named as an export, however damaged, or begins as one."""
    if not folder.exists():
        raise NotFoundError(f"There is no folder {folder}.")
    if not folder.is_dir():
        return [folder]
    found = [path for path in _files(folder, set()) if _EXPORT_NAME.search(path.name) or _begins_as_export(path)]
    if not found:
        raise NotFoundError(f"{folder} holds no export. Save a turn there with: turnlog export OPERATION -o FILE.jsonl")
    return found


def _files(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """`seen` keeps a link from leading round in a circle."""
    seen.add(folder.resolve())
    for path in (folder / name for name in sorted(os.listdir(folder)) if not _LEFT_BY_TOOLS.search(name)):
        if not path.is_dir():
            yield path
        elif path.resolve() not in seen:
            yield from _files(path, seen)


def _begins_as_export(path: Path) -> bool:
    """Also one that a tool has indented, or made into a JSON list, which is then refused and not passed over."""
    return re.match(rf'[\s\ufeff\[]*{{\s*"{lines.MARK}"', files.start_of(path)) is not None
