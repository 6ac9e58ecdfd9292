"""Runs one target under libFuzzer, which takes over the process. The arguments after the target's name are its own."""

import random
import sys
import zlib

import atheris

_GROWTH_CHECK_EVERY = 50


def main(name: str, *arguments: str) -> None:
    with atheris.instrument_imports(include=["turnlog"]):
        from tools.fuzz import json_mutator
        from tools.fuzz.target import check_growth, from_lines, to_lines
        from tools.fuzz.targets import load

        target = load(name)

    def check(data: bytes) -> None:
        target.check(data)
        if data and zlib.crc32(data) % _GROWTH_CHECK_EVERY == 0:
            check_growth(target.check, data)

    def mutate_text(text: str) -> str:
        mutated: bytes = atheris.Mutate(text.encode(errors="replace"), len(text) + 40)
        return mutated.decode(errors="replace")

    def mutate(data: bytes, max_size: int, seed: int) -> bytes:
        chance = random.Random(seed)
        if chance.random() < 0.85 and (values := from_lines(data)):
            json_mutator.mutate(values, target.words, mutate_text, chance)
            return to_lines(values)[:max_size]
        return bytes(atheris.Mutate(data, max_size))

    atheris.Setup([name, *arguments], check, **({"custom_mutator": mutate} if target.is_json_lines else {}))
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
