"""A folder in which each file of ids is a search. Every call blocks."""

import difflib
import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from turnlog.domain.errors import ConfigurationError, quoted
from turnlog.domain.strategy.errors import IdListError, SearchNotFoundError
from turnlog.domain.strategy.id_list import read_ids
from turnlog.domain.text import scrub

SAMPLE_CATALOG = Path(__file__).parent / "data"
_LARGEST_FILE = 256 * 2**20
_NOT_LISTS = frozenset({"readme", "license", "licence", "thumbs", "desktop"})


class Listing(NamedTuple):
    spellings: Mapping[str, str]
    """Each id as the file has it, by its folded case."""
    note: str
    report: str


class CatalogFolder:
    """A file is read when first needed, and again when it has changed."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._read: dict[Path, tuple[tuple[int, ...], Listing]] = {}

    def files(self) -> dict[str, list[Path]]:
        """By the name of their search."""
        files: dict[str, list[Path]] = {}
        try:
            for path in sorted(filter(_is_list, self._path.iterdir())):
                files.setdefault(unicodedata.normalize("NFC", scrub(path.stem)), []).append(path)
        except OSError as error:
            raise ConfigurationError(f"TURNLOG_CATALOG must be a folder of id lists: {error.strerror}.") from None
        return files

    def find(self, name: str, files: Mapping[str, list[Path]]) -> str:
        """The search's own spelling of its name."""
        if name in files:
            return name
        wanted = unicodedata.normalize("NFC", name).strip().casefold()
        alike = [
            stem for stem, paths in files.items() if wanted in (stem.casefold(), *(p.name.casefold() for p in paths))
        ]
        if len(alike) == 1:
            return alike[0]
        raise SearchNotFoundError(
            f"The catalog has no search {quoted(name)}. Use one of similar, or call search_for_searches.",
            searchName=name,
            similar=alike or difflib.get_close_matches(name[:200], files, n=5) or list(files)[:20],
        )

    def listing(self, name: str, files: Mapping[str, list[Path]]) -> Listing:
        paths = files[self.find(name, files)]
        first, *others = map(self._listing, paths)
        if any(other.spellings.keys() != first.spellings.keys() for other in others):
            names = " and ".join(quoted(path.name) for path in paths)
            raise IdListError(f"The search {quoted(name)} is ambiguous: {names} hold different ids. Rename one.")
        return first

    def _listing(self, path: Path) -> Listing:
        source = scrub(path.name)
        try:
            status = path.stat()
            stamp = (status.st_ino, status.st_mtime_ns, status.st_ctime_ns, status.st_size)
            if path in self._read and self._read[path][0] == stamp:
                return self._read[path][1]
            if status.st_size > _LARGEST_FILE:
                raise IdListError(f"{source} is larger than {_LARGEST_FILE // 2**20} MiB. Keep only its id column.")
            found = read_ids(path.read_bytes(), source)
        except OSError as error:
            raise IdListError(f"Can't open {source}: {error.strerror}.") from None
        listing = Listing(
            {record_id.casefold(): record_id for record_id in found.ids}, found.note, found.report(source)
        )
        self._read[path] = stamp, listing
        return listing


def _is_list(path: Path) -> bool:
    """Not hidden, nor an editor's lock or backup, nor a note about the folder."""
    if path.name.startswith((".", "~$")) or path.name.endswith(("~", ".bak", ".md")):
        return False
    return path.stem.casefold() not in _NOT_LISTS and path.is_file()
