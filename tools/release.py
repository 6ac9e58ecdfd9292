"""The last release's source, taken from git, for tests and benchmarks that run it beside the working tree."""

import io
import os
import subprocess
import sys
import tarfile
import tomllib
from pathlib import Path

COMMIT = "c30ee6cb2abe36bab3c9c0b0935a8230241798c2"
ROOT = Path(__file__).resolve().parents[1]


class ReleaseMissing(Exception):
    """Git is not installed, or this checkout lacks the commit, as a shallow clone does."""


def files(*paths: str) -> dict[str, bytes]:
    """The release's files at or under these paths, each by its path in the repository."""
    try:
        found = subprocess.run(["git", "cat-file", "-e", COMMIT], cwd=ROOT, capture_output=True)
    except FileNotFoundError:
        raise ReleaseMissing("git is not installed") from None
    if found.returncode:
        raise ReleaseMissing(f"the last release, commit {COMMIT[:7]}, is not in this checkout")
    packed = subprocess.check_output(["git", "archive", COMMIT, *paths], cwd=ROOT)
    with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
        return {member.name: file.read() for member in archive if (file := archive.extractfile(member))}


def lay_out(folder: Path) -> Path:
    """Write the release's `turnlog` package into the folder, and give the package's path."""
    project = tomllib.loads(files("pyproject.toml")["pyproject.toml"].decode())
    for package, source in project["tool"]["setuptools"]["package-dir"].items():
        for path, content in files(source).items():
            target = folder.joinpath(*package.split("."), Path(path).relative_to(source))
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(content)
    # A child that got the working tree would compare it with itself, and all would look well.
    probe = [sys.executable, "-c", "import turnlog; print(turnlog.__path__[0])"]
    imported = Path(subprocess.check_output(probe, env=os.environ | environment(folder), text=True).strip())
    if not imported.samefile(folder / "turnlog"):
        raise RuntimeError(f"A child process imports turnlog from {imported}, and not from {folder}.")
    return imported


def environment(folder: Path | None) -> dict[str, str]:
    """The variables to add so that a child imports the release laid out in `folder`, or with None the working tree.

    Either child can import `benchmarks` and `tools`, and neither imports from its current directory.
    """
    paths = [folder.resolve(), ROOT] if folder else [ROOT]
    return {"PYTHONPATH": os.pathsep.join(map(str, paths)), "PYTHONSAFEPATH": "1"}
