"""Counts work, so that no test has to time it."""

import hashlib
import json
import threading
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from turnlog.adapters.store import mapper
from turnlog.adapters.store.snapshots import SnapshotMapper


class Reads:
    """`with reads:` counts the `rows` of events and snapshots that any thread decodes, and their `bytes`."""

    def __enter__(self):
        self._sizes, self._patch = [], pytest.MonkeyPatch()
        decode, restore = mapper._decode, SnapshotMapper.to_domain_event

        def event(*row):
            self._sizes.append(len(row[-1]))
            return decode(*row)

        def snapshot(snapshots, stored):
            self._sizes.append(len(stored.state))
            return restore(snapshots, stored)

        self._patch.setattr(mapper, "_decode", event)
        self._patch.setattr(SnapshotMapper, "to_domain_event", snapshot)
        return self

    def __exit__(self, *error):
        self._patch.undo()
        self.rows, self.bytes = len(self._sizes), sum(self._sizes)


@contextmanager
def counting_bytes():
    """The bytes that are hashed or are written or read as JSON `on_loop`, and the `longest` JSON written in one call.

    Such a call holds the interpreter's lock, so in a thread too it stops the event loop.
    """
    counts, loop_thread = SimpleNamespace(on_loop=0, longest=0), threading.get_ident()
    encode, decode, sha256 = json.JSONEncoder.encode, json.JSONDecoder.decode, hashlib.sha256

    def counted(data):
        counts.on_loop += len(data) * (threading.get_ident() == loop_thread)
        return data

    def written(*arguments):
        text = encode(*arguments)
        if "process_request" not in threading.current_thread().name:  # Those threads are a loopback server's.
            counts.longest = max(counts.longest, len(text))
        return counted(text)

    def digest(data=b"", **options):
        real = sha256(counted(data), **options)
        return SimpleNamespace(update=lambda more: real.update(counted(more)), hexdigest=real.hexdigest)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json.JSONEncoder, "encode", written)
        patch.setattr(json.JSONDecoder, "decode", lambda decoder, text: decode(decoder, counted(text)))
        patch.setattr(hashlib, "sha256", digest)
        yield counts
