"""Compares two versions of a golden file, so that a line may grow but take nothing back.

A reader turns a file into facts, each a tuple that starts with its subject. No fact may go, and a subject that was
there before may gain no `REQUIRES` fact, since old callers don't supply that input.
"""

import ast
import re

REQUIRES = "requires"


def broken(read, before, after):
    old, new = set(read(before)), set(read(after))
    subjects = {fact[0] for fact in old}
    lost = [("lost", *fact) for fact in old - new if REQUIRES not in fact]
    demanded = [("now", *fact) for fact in new - old if REQUIRES in fact and fact[0] in subjects]
    return sorted(" ".join(map(str, fact)) for fact in lost + demanded)


def python_names(text):
    for line in text.splitlines():
        if call := re.fullmatch(r"([\w.]+)(\(.*\))( async)?", line):
            name, signature, awaited = call.groups()
            yield name, "is async" if awaited else "is sync"
            yield from ((name, *fact) for fact in _parameters(signature))
        else:
            name, _, words = line.partition(":")
            yield from ((name, "has", word) for word in words.split())
        yield (name,)


def _parameters(signature):
    found = ast.parse(f"def f{signature}: ...").body[0].args
    ordered = found.posonlyargs + found.args
    defaults = [None] * (len(ordered) - len(found.defaults)) + found.defaults + found.kw_defaults
    yield from (("takes", item.arg, "at", place) for place, item in enumerate(ordered))
    yield from (("takes", item.arg, "by name") for item in found.args + found.kwonlyargs)
    yield from (("takes", stars) for stars, item in (("*", found.vararg), ("**", found.kwarg)) if item)
    for item, default in zip(ordered + found.kwonlyargs, defaults, strict=True):
        yield (item.arg, "defaults to", ast.unparse(default)) if default else (REQUIRES, item.arg)


def commands(text):
    for command, *lines in (block.splitlines() for block in re.split(r"\n(?=\S)", text)):
        yield (command,)
        parameters = [line.strip().split("  ") for line in lines]
        arguments = [spelling for spelling, *_ in parameters if not spelling.startswith("-")]
        yield from ((command, "takes", name, "at", place) for place, name in enumerate(arguments))
        for spellings, *remarks in parameters:
            names = spellings.split(", ")
            yield from ((command, name, remark) for name in names for remark in remarks if remark != "required")
            if "required" in remarks:
                yield command, REQUIRES, names[0]


def routes(text):
    """The file does not say which inputs are required, so a new required one goes unseen."""
    for path, method, *words in map(str.split, text.splitlines()):
        yield from ((f"{method} {path}", word) for word in words)
