"""Private folders for work in progress that holds users' data. Every call blocks.

A process holds a lock on each of its own, which the system frees however the process ends. So a folder whose lock is
free was left by a killed process, and whoever next makes one in the same place removes it.
"""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_PREFIX = ".turnlog-draft-"


@contextmanager
def draft_folder(parent: Path) -> Iterator[Path]:
    """A new folder that only its owner may read. It is removed at the end, with all that is in it."""
    for old in (found for found in parent.glob(f"{_PREFIX}*") if not found.is_symlink()):
        with suppress(OSError), _locked(old, wait=False):  # Else it is in use, has just gone, or is another user's.
            shutil.rmtree(old)
    with ExitStack() as stack:
        while True:
            folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
            try:
                stack.enter_context(_locked(folder, wait=True))
            except FileNotFoundError:  # Another process took it for abandoned before it was locked.
                continue
            except OSError:  # There are no locks here, so none can do that.
                pass
            break
        yield folder


@contextmanager
def _locked(folder: Path, *, wait: bool) -> Iterator[None]:
    """The lock is on a file, since NFS shares only those between machines."""
    if sys.platform == "win32":
        raise OSError("Windows has no flock.")
    import fcntl

    handle = os.open(folder / "lock", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    try:
        fcntl.flock(handle, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        if not os.path.samestat(os.fstat(handle), os.stat(folder / "lock")):
            raise FileNotFoundError
        yield
    finally:
        os.close(handle)
