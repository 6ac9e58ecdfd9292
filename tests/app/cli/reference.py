"""The commands and flags as the program has them. After changing one, run: python -m tests.app.cli.reference"""

from pathlib import Path

import typer

from turnlog.cli.main import build_cli

GOLDEN = Path(__file__).with_name("commands.golden")
MANUAL = Path(__file__).resolve().parents[3] / "docs" / "cli.md"
MARK = "<!-- The rest of this page is written from the help by: python -m tests.app.cli.reference -->\n"
REFRESH = "If the change is meant, run: python -m tests.app.cli.reference"


def commands(command=None, path="turnlog"):
    """Each command with the words that call it, a group before its members."""
    command = command or typer.main.get_command(build_cli())
    yield path, command
    for name, member in getattr(command, "commands", {}).items():
        yield from commands(member, f"{path} {name}")


def listed(command):
    return [parameter for parameter in command.params if not parameter.hidden]


def golden():
    """What scripts depend on, without the wording."""
    lines = []
    for path, command in commands():
        lines.append(path)
        for parameter in command.params:
            facts = [_spelling(parameter), "flag" if _is_flag(parameter) else "value"]
            lines.append("    " + "  ".join(facts + _remarks(parameter)))
    return "\n".join(lines) + "\n"


def manual():
    sections = [MANUAL.read_text(encoding="utf-8").partition(MARK)[0] + MARK]
    for path, command in commands():
        about = "\n\n".join(" ".join(paragraph.split()) for paragraph in command.help.split("\n\n"))
        sections.append(f"### {path}\n\n{about}\n")
        if rows := [f"| {_usage(parameter)} | {_meaning(parameter)} |\n" for parameter in listed(command)]:
            sections.append("| Takes | Meaning |\n|---|---|\n" + "".join(rows))
    return "\n".join(sections)


def _is_flag(parameter):
    return getattr(parameter, "is_flag", False)


def _is_argument(parameter):
    return parameter.param_type_name == "argument"


def _spelling(parameter):
    if _is_argument(parameter):
        return parameter.metavar or parameter.name.upper()
    return ", ".join([*parameter.opts, *parameter.secondary_opts])


def _remarks(parameter):
    default = parameter.default
    remarks = {
        "required": parameter.required,
        "repeatable": parameter.multiple or parameter.nargs == -1,
        f"default {default}": default is not False and default not in (None, "", (), []),
    }
    return [remark for remark, applies in remarks.items() if applies]


def _usage(parameter):
    value = "" if _is_flag(parameter) or _is_argument(parameter) else parameter.metavar or "VALUE"
    return f"`{f'{_spelling(parameter)} {value}'.strip()}`".replace("|", r"\|")


def _meaning(parameter):
    remarks = ", ".join(_remarks(parameter))
    return f"{parameter.help}{f' ({remarks})' if remarks else ''}".replace("|", r"\|")


if __name__ == "__main__":
    GOLDEN.write_text(golden(), encoding="utf-8")
    MANUAL.write_text(manual(), encoding="utf-8")
