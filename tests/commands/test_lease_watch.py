"""The rule by which a lease expires, under any order of failures. Time here is the number of looks."""

from contextlib import suppress

from hypothesis import given
from hypothesis import strategies as st

from turnlog.commands.ports.leases import Renewal
from turnlog.commands.runtime.lease_watch import LeaseWatch
from turnlog.domain.errors import StoreUnavailableError

LEASE, TICKS = 15, 60


class Database:
    """Holds the leases of a live worker and a dead one."""

    def __init__(self):
        self.state, self.due_at, self.expired = "up", {"live": 1, "dead": 1}, []

    def needs(self, *states):
        if self.state not in states:
            raise StoreUnavailableError

    async def renewals(self):
        self.needs("up", "read-only")
        return {Renewal(worker, due_at): "op" for worker, due_at in self.due_at.items() if worker not in self.expired}

    async def claimed_seconds(self, worker, operation_id):
        return LEASE

    async def probe(self):
        self.needs("up")

    async def expire(self, renewal):
        self.needs("up")
        self.expired.append(renewal.worker)


spells = st.lists(st.tuples(st.sampled_from(["up", "down", "read-only"]), st.integers(1, 3 * TICKS)), max_size=8)


@given(spells, st.integers(0, TICKS // 2))
async def test_only_the_dead_workers_lease_expires_and_within_its_length_of_good_time(spells, reconnecting):
    """The live worker loses `reconnecting` ticks of good time before each renewal that an outage has delayed."""
    database = Database()
    watch = LeaseWatch(database, LEASE, lambda: None)
    good, silent, delay = 0, 0, 0
    for database.state, ticks in [*spells, ("up", TICKS + 2)]:
        for _ in range(ticks):
            silent += 1
            if database.state != "up":
                delay = delay or reconnecting + 1
            elif (delay := max(delay - 1, 0)) == 0 and silent >= TICKS // 4:
                database.due_at["live"] += 1
                silent = 0
            with suppress(StoreUnavailableError):
                await watch._look()
            good += database.state == "up"
            assert database.expired == ["dead"] or (not database.expired and good < TICKS + 2)
    assert database.expired == ["dead"]
