"""Redis servers and URLs other than the usual one."""

import asyncio
import signal

import pytest

from tests.support.inside import parts
from tests.support.needs import running
from tests.support.turns import assert_sound, eventually
from tools.servers import Redis, free_port

CLUSTER_SLOTS = 16_384


@pytest.mark.parametrize("options", ["protocol=2", "protocol=3", "decode_responses=True"])
async def test_news_travels_whatever_the_url_says_of_replies(open_app, sqlite_dsn, redis_server, monkeypatch, options):
    monkeypatch.setattr("turnlog.commands.runtime.worker._POLL_SECONDS", 3_600)
    monkeypatch.setattr("turnlog.wiring._POLL_BESIDE_REDIS_SECONDS", 3_600)
    url = f"{redis_server.url}?{options}"
    await open_app(sqlite_dsn, redis_url=url)
    server = await open_app(sqlite_dsn, worker=False, redis_url=url)
    with redis_server.client() as redis:
        await eventually(lambda: redis.info("clients")["blocked_clients"] == 2)
    outcome = await asyncio.wait_for(server.as_user("t", "u").ask("Hello"), 20)
    assert (outcome.status, await parts(server).relay.trouble()) == ("completed", None)


async def test_deleting_a_conversation_does_not_wait_for_a_redis_that_hangs(make_app, redis_server):
    app = await make_app(redis_url=f"{redis_server.url}?socket_timeout=3600")
    client = app.as_user("t", "u")
    await client.ask("Hello", "chat")
    redis_server.process.send_signal(signal.SIGSTOP)
    try:
        receipt = await asyncio.wait_for(app.erase(tenant_id="t", user_id="u", stream_id="chat"), 20)
    finally:
        redis_server.process.send_signal(signal.SIGCONT)
    assert ["Redis" in reason for reason in receipt.pending] == [True]
    assert (await client.ask("Again", "chat")).status == "completed"
    await assert_sound(app)


async def test_asking_how_redis_is_writes_nothing(open_app, redis_server):
    assert (await (await open_app(":memory:", redis_url=redis_server.url)).status()).stores["redis"]
    with redis_server.client() as redis:
        assert (redis.keys(), redis.info("persistence")["rdb_changes_since_last_save"]) == ([], 0)


async def assert_refused(app, cause):
    assert (await app.as_user("t", "u").ask("Hello")).status == "completed"
    status = await app.status()
    assert (status.ready, status.stores["redis"]) == (True, False)
    trouble = await parts(app).relay.trouble()
    assert cause in trouble and "6.2 or later" in trouble


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--rename-command", "XADD", ""), "unknown command"),
        (("--rename-command", "XREAD", ""), "unknown command"),
        (("--rename-command", "XTRIM", ""), "unknown command"),
        (("--maxmemory", "1"), "maxmemory"),
        (("--cluster-enabled", "yes", "--cluster-port", "{port}"), "is a cluster"),
    ],
    ids=["no XADD", "no XREAD", "no XTRIM", "full", "cluster"],
)
async def test_a_redis_that_answers_ping_but_carries_no_news_is_not_healthy(open_app, options, cause):
    with running(Redis(*(option.format(port=free_port()) for option in options))) as server:
        await assert_refused(await open_app(":memory:", redis_url=server.url), cause)


async def test_a_replica_is_not_healthy(open_app, redis_server):
    with running(Redis("--replicaof", "127.0.0.1", str(redis_server.port))) as replica:
        await assert_refused(await open_app(":memory:", redis_url=replica.url), "read only")


@pytest.mark.slow
async def test_a_clusters_node_that_does_not_hold_the_stream_is_not_healthy(open_app):
    ports = free_port(), free_port()
    holder, other = (Redis("--cluster-enabled", "yes", "--cluster-port", str(port)) for port in ports)
    with running(holder), running(other), holder.client() as first, other.client() as second:
        first.execute_command("CLUSTER", "ADDSLOTS", *range(CLUSTER_SLOTS))
        first.execute_command("CLUSTER", "MEET", "127.0.0.1", other.port, ports[1])
        await eventually(lambda: b"cluster_state:ok" in second.execute_command("CLUSTER", "INFO"))
        await assert_refused(await open_app(":memory:", redis_url=other.url), "is a cluster")
