"""`turnlog.testing.rerun_exports`, under a pytest of its own."""

import gzip
import json
import subprocess
import sys
import xml.etree.ElementTree as ElementTree

import pytest

from tests.support.cli import environment
from turnlog import Delegate, Domain, Turnlog
from turnlog.testing import ScriptedModel, ToolCall, rerun_exports

PLUGINS = "-p xdist.plugin -n1 -p pytest_asyncio.plugin --asyncio-mode=auto"
PLUGINS += " -o asyncio_default_fixture_loop_scope=function"
TESTS = """
from turnlog import Turnlog
from turnlog.testing import rerun_exports

app = Turnlog("never.db", system_prompt="Be brief.")
kinder = Turnlog(system_prompt=lambda ctx: "Be \\x1b[2Jkind." if ctx.message.startswith("And") else "Be brief.")

async def polite(result):
    return "Too curt." if "And" in result.rerun.text else True

test_same = rerun_exports(app, "turns")
test_changed = rerun_exports(kinder, "turns/order.jsonl")
test_checked = rerun_exports(app, "turns/order.jsonl", check=polite)
test_last = rerun_exports(app, "turns/order.jsonl", only_last=True)
test_broken = rerun_exports(app, "broken")
test_empty = rerun_exports(app, "empty")
test_missing = rerun_exports(app, "missing")

class TestInside:
    test_method = rerun_exports(app, "turns/order.jsonl", only_last=True)

def test_other():
    pass
"""


@pytest.fixture
async def turns(tmp_path):
    async with Turnlog(":memory:", system_prompt="Be brief.") as app:
        client = app.as_user("t", "u")
        await client.add_message("notes", "No turn here.", role="assistant")
        ids = [(await client.ask(text, "chat")).operation_id for text in ("Where's order 17?", "And 18? \x1b 注文")]
        await app.export(ids[1], to=tmp_path / "whole")
        await app.export("notes", to=tmp_path / "no-turn")
    whole = (tmp_path / "whole").read_bytes()
    events = [json.loads(line) for line in whole.splitlines()]
    files = {
        "turns/order.jsonl": whole,
        "turns/old/order.JSONL.gz": gzip.compress(whole),
        "turns/from windows.txt": whole.decode().replace("\n", "\r\n").encode("utf-16"),
        **dict.fromkeys(("turns/.DS_Store", "turns/._order.jsonl", "turns/order.jsonl~", "empty/.gitkeep"), b"\0\xff"),
        "turns/README.md": b'Each file begins with {"turnlog_export":1}.',
        "turns/expected.json": b'{"tone": "polite"}',
        "broken/cut.jsonl": whole[: len(whole) // 2],
        "broken/gap.jsonl": whole.replace(b'"version":3,', b'"version":33,', 1),
        "broken/indented.json": json.dumps(events, indent=2).encode(),
        "broken/nothing.jsonl": b"",
        "broken/no-turn.jsonl": (tmp_path / "no-turn").read_bytes(),
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
    (tmp_path / "turns/old/circle").symlink_to(tmp_path / "turns")
    (tmp_path / "broken/link.jsonl").symlink_to("gone")
    (tmp_path / "test_turns.py").write_text(TESTS)
    return f"Where_s_order_17-{ids[0]}", f"And_18-{ids[1]}"


@pytest.mark.parametrize("plugins", ["", pytest.param(PLUGINS, marks=pytest.mark.slow)], ids=["bare", "plugins"])
def test_each_turn_is_a_case_and_what_is_wrong_fails(tmp_path, turns, plugins):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    command = [sys.executable, "-m", "pytest", "-Werror", "--junitxml=report.xml", *plugins.split()]
    env = environment({"PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1, "TMPDIR": scratch})
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=120)
    cases = {it.get("name"): it for it in ElementTree.parse(tmp_path / "report.xml").iter("testcase")}
    failed = {name: case.find("failure").text for name, case in cases.items() if len(case)}

    first, second = turns
    files = ("from windows.txt", "old/order.JSONL.gz", "order.jsonl")
    assert [name for name in cases if name not in failed] == [
        *(f"test_same[{file}-{turn}]" for file in files for turn in turns),
        f"test_changed[order.jsonl-{first}]",
        f"test_checked[order.jsonl-{first}]",
        f"test_last[order.jsonl-{second}]",
        f"test_method[order.jsonl-{second}]",
        "test_other",
    ], done.stdout
    expected = {
        f"test_changed[order.jsonl-{second}]": "-Be brief.\n+Be \\x1b[2Jkind.",
        f"test_checked[order.jsonl-{second}]": "Too curt.",
        "test_broken[cut.jsonl]": "cut short",
        **{f"test_broken[gap.jsonl-{turn}]": "gap.jsonl" for turn in turns},
        "test_broken[indented.json]": "one JSON object a line",
        "test_broken[link.jsonl]": "no file",
        "test_broken[no-turn.jsonl]": "holds no turn",
        "test_broken[nothing.jsonl]": "is empty",
        "test_empty[empty]": "holds no export",
        "test_missing[missing]": "no folder",
    }
    assert failed.keys() == expected.keys()
    assert [failed[name] for name, words in expected.items() if words not in failed[name]] == []
    assert not any("imported" in text for text in failed.values())
    assert not list(tmp_path.glob("*.db")) and not list(scratch.glob(".turnlog*"))


def test_the_module_needs_no_pytest():
    program = "import sys; sys.modules['pytest'] = None; from turnlog.testing import *"
    subprocess.run([sys.executable, "-c", program], check=True)


async def test_the_last_turn_comes_with_its_children(tmp_path):
    def ask_billing() -> Delegate:
        return Delegate("billing", "Owed")

    async def script(request):
        yield ToolCall("ask_billing") if request.messages[-1].text.startswith("Bill") else "Hi."

    async with Turnlog(
        ":memory:", model=ScriptedModel(script), tools=[ask_billing], domains=[Domain("billing")]
    ) as app:
        for text in ("Bill one", "Bill two"):
            last = await app.as_user("t", "u").ask(text, "chat")
        await app.export(last.operation_id, to=tmp_path / "bill.jsonl")
    [cases] = rerun_exports(app, tmp_path, only_last=True).pytestmark
    assert [case.name.split("-")[1] for case in cases.args[1]] == ["Bill_two", "Owed"]
