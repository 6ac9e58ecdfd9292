import re

import pytest

from turnlog import ConfigurationError
from turnlog.host.policy import Policy

SOURCE = "async def handle(host, line):\n    host.append('{}')\n"


async def answer(policy):
    await policy.handle(host := [], "Hi")
    return host[0]


async def test_a_reload_sees_an_edit_of_the_same_size_made_at_once(tmp_path):
    (path := tmp_path / "policy.py").write_text(SOURCE.format("one"))
    policy = Policy(path)
    path.write_text(SOURCE.format("two"))
    assert await answer(policy) == "one"
    policy.reload()
    assert await answer(policy) == "two"


@pytest.mark.parametrize(
    ("broken", "message"),
    [
        ("\ndef handle(:", "policy.py, line 2: SyntaxError"),
        ("\n\nimport absent_module", "policy.py, line 3: ModuleNotFoundError"),
        ("raise SystemExit(3)", "policy.py, line 1: SystemExit"),
        ("", "must define: async def handle(host, line)"),
        ("def handle(line): ...", "must define"),
        ("handle = 3", "must define"),
        (None, "can't be read"),
    ],
)
async def test_a_failed_reload_says_where_and_keeps_the_old_policy(tmp_path, broken, message):
    (path := tmp_path / "policy.py").write_text(SOURCE.format("old"))
    policy = Policy(path)
    path.unlink() if broken is None else path.write_text(broken)
    with pytest.raises(ConfigurationError, match=re.escape(message)):
        policy.reload()
    assert await answer(policy) == "old"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
async def test_it_reads_what_editors_and_powershell_save(tmp_path, encoding):
    (path := tmp_path / "policy.py").write_text(SOURCE.format("Ça va"), encoding=encoding, newline="\r\n")
    assert await answer(Policy(path)) == "Ça va"


@pytest.mark.parametrize(("declared", "saved"), [("koi8-r", "koi8-r"), ("utf-8", "utf-8-sig"), ("utf-8", "utf-16")])
async def test_a_coding_line_holds_unless_the_file_was_saved_again_as_utf_16(tmp_path, declared, saved):
    source = f"#!/usr/bin/env python\n# -*- coding: {declared} -*-\n{SOURCE.format('Привет')}"
    (path := tmp_path / "policy.py").write_text(source, encoding=saved)
    assert await answer(Policy(path)) == "Привет"
