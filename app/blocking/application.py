"""The blocking twin of `Turnlog`."""

from typing import Self

from turnlog.application import Turnlog
from turnlog.blocking.client import BlockingClient, BlockingMemory
from turnlog.blocking.twin import Twin, blocking, handing_out, iterating


class BlockingTurnlog(Twin[Turnlog]):
    """A `Turnlog` whose methods block, and whose iterators are plain generators. Make it with `app.sync()`.

    Any thread may use it, and so may a forked process. Besides its own errors, a method raises those of opening the
    application, and `ConfigurationError` once this has ended or when it is called on the application's event loop.
    """

    def __enter__(self) -> Self:
        """Open the application, unless another `app.sync()` has.

        Raises:
            ConfigurationError: It is open on another event loop, or a model, domain or projector is wrong.
            StoreError: The database is damaged, or not turnlog's.
            StoreUnavailableError: The database can't be reached.
        """
        self._handle.enter()
        return self

    def __exit__(self, *_: object) -> None:
        """As `close`, unless this was also used outside `with`, or is still inside another."""
        self._handle.leave()

    def close(self) -> None:
        """End this `app.sync()`. The last to end closes the application, whose turns get `drain_seconds` to finish.

        In one of the application's own tools or callbacks it does nothing.
        """
        self._handle.leave(for_good=True)

    as_user = handing_out(Turnlog.as_user, BlockingClient)
    shared_memory = handing_out(Turnlog.shared_memory, BlockingMemory)

    subscribe = iterating(Turnlog.subscribe)
    cancel = blocking(Turnlog.cancel)
    decide = blocking(Turnlog.decide)
    resolve = blocking(Turnlog.resolve)
    log = blocking(Turnlog.log)
    operation = blocking(Turnlog.operation)
    conversations = blocking(Turnlog.conversations)
    approvals = blocking(Turnlog.approvals)
    usage = blocking(Turnlog.usage)
    query = blocking(Turnlog.query)
    events = iterating(Turnlog.events)
    replay = iterating(Turnlog.replay)
    request = blocking(Turnlog.request)
    rerun = blocking(Turnlog.rerun)
    rerun_many = iterating(Turnlog.rerun_many)
    status = blocking(Turnlog.status)
    projector_status = blocking(Turnlog.projector_status)
    metrics = blocking(Turnlog.metrics)
    migrate = blocking(Turnlog.migrate)
    drop = blocking(Turnlog.drop)
    skip = blocking(Turnlog.skip)
    seek = blocking(Turnlog.seek)
    rebuild = blocking(Turnlog.rebuild)
    verify = blocking(Turnlog.verify)
    export = blocking(Turnlog.export)
    import_ = blocking(Turnlog.import_)
    erase = blocking(Turnlog.erase)
    preview_erase = blocking(Turnlog.preview_erase)
