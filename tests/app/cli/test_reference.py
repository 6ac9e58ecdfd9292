from pathlib import Path

import pytest

import turnlog.cli
from tests.app.cli.reference import GOLDEN, MANUAL, REFRESH, commands, golden, listed, manual
from turnlog.cli import main
from turnlog.cli.main import COMMAND_MODULES

COMMANDS = dict(commands())


def test_commands_and_flags_are_as_pinned():
    assert golden() == GOLDEN.read_text(encoding="utf-8"), REFRESH


def test_no_command_is_written_but_left_out():
    files = Path(turnlog.cli.__file__).parent.rglob("*.py")
    of_commands = [file for file in files if file.read_text(encoding="utf-8").startswith('"""`turnlog ')]
    written = {file.parent.name if file.stem == "__init__" else file.stem for file in of_commands}
    assert written == set(COMMAND_MODULES)


def test_the_manual_says_what_the_help_says():
    assert manual() == MANUAL.read_text(encoding="utf-8"), REFRESH


@pytest.mark.parametrize("path", COMMANDS)
def test_help_explains_every_flag(path, capsys):
    with pytest.raises(SystemExit) as ended:
        main([*path.split()[1:], "--help"])
    shown = "".join(capsys.readouterr().out.split())
    assert ended.value.code == 0
    assert shown.startswith(f"Usage:{path}".replace(" ", ""))
    for parameter in listed(COMMANDS[path]):
        assert parameter.help and "".join(parameter.help.split()) in shown, parameter.name
