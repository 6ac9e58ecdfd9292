"""Trials of the limits on strategies and experiments."""

from tests.limits.bench import Trials

trials = Trials()

MIB = 2**20
FRAME = 2_000
"""Room for the JSON around the text that gives a step or an experiment its size."""


def steps(*sizes):
    """A snapshot with a step for each size."""
    return {
        "steps": [
            {"id": f"s{number}", "searchName": "kinases", "parameters": {"note": "x" * size}}
            for number, size in enumerate(sizes)
        ]
    }


@trials.of("Steps in a strategy")
async def step_count(bench, size):
    await bench.client.strategies.create(steps(*[0] * size))


@trials.of("A strategy's description", far=1_000)
async def description(bench, size):
    strategy = await bench.client.strategies.create()
    await bench.client.strategies.update(strategy.id, description="x" * size)


@trials.of("A step of a strategy, with its parameters", sizes=(2 * MIB - FRAME, 2 * MIB, 50 * MIB))
async def step_size(bench, size):
    await bench.client.strategies.create(steps(size))


@trials.of("A strategy's steps together", sizes=(4 * MIB - FRAME, 4 * MIB, 50 * MIB))
async def strategy_size(bench, size):
    await bench.client.strategies.create(steps(*[MIB] * (size // MIB), size % MIB))


@trials.of("An experiment", sizes=(4 * MIB - FRAME, 4 * MIB, 50 * MIB), megabytes=700)
async def experiment(bench, size):
    await bench.client.experiments.record("Large", ["A"], result_ids=["A"], parameters={"note": "x" * size})


@trials.of("Strategies in one reply over HTTP", sizes=(20, 21, 200), arguments={"max_listed_strategies": 20})
async def listed(bench, size):
    await bench.repeat(size, bench.client.strategies.create)
    assert len((await bench.request("GET", "/strategies")).json()) == size
