"""Faults that strike at any moment, also while the cluster is still getting over the last. Each call blocks."""

import signal
import time
from collections.abc import Callable
from random import Random

from tools.chaos.cluster import LEASE_SECONDS, Cluster, Program


def suspend_a_worker(cluster: Cluster, chance: Random) -> None:
    process = _busy_worker(cluster, chance).process
    process.send_signal(signal.SIGSTOP)
    time.sleep(LEASE_SECONDS * chance.uniform(1.2, 3))
    process.send_signal(signal.SIGCONT)


def kill_a_worker(cluster: Cluster, chance: Random) -> None:
    _busy_worker(cluster, chance).end()


def redeploy_a_worker(cluster: Cluster, chance: Random) -> None:
    _busy_worker(cluster, chance).end(signal.SIGTERM)


def kill_a_server(cluster: Cluster, chance: Random) -> None:
    chance.choice(cluster.servers).end()


def restart_postgres(cluster: Cluster, chance: Random) -> None:
    cluster.postgres.restart(chance.choice([signal.SIGQUIT, signal.SIGINT]))


def flush_redis(cluster: Cluster, chance: Random) -> None:
    with cluster.redis.client() as client:
        client.flushall()


def restart_redis(cluster: Cluster, chance: Random) -> None:
    cluster.redis.stop(signal.SIGKILL)
    time.sleep(chance.uniform(0, 1))
    cluster.redis.start()


def _busy_worker(cluster: Cluster, chance: Random) -> Program:
    """One that holds a lease, so that its failure strikes running turns."""
    busy = [worker for worker in cluster.workers if cluster.turns_held_by(worker.process.pid)]
    return chance.choice(busy or cluster.workers)


CRASHES: dict[str, Callable[[Cluster, Random], None]] = {
    crash.__name__: crash
    for crash in (
        suspend_a_worker,
        kill_a_worker,
        redeploy_a_worker,
        kill_a_server,
        restart_postgres,
        flush_redis,
        restart_redis,
    )
}
