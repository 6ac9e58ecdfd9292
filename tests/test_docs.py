"""The manual's code runs, its links lead somewhere, and its tables are complete."""

import ast
import asyncio
import inspect
import pkgutil
import re
import sys
import types
from importlib import import_module
from pathlib import Path

import pytest

import turnlog
from turnlog.domain.events.catalog import EVENT_CLASSES
from turnlog.settings import Settings

ROOT = Path(__file__).parents[1]
PAGES = {str(path.relative_to(ROOT)): path.read_text() for path in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]}
BLOCK = re.compile(r"(?<!<!-- not run -->\n)^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
MANUAL = "\n".join(PAGES.values())


@pytest.mark.parametrize("page", sorted(name for name, text in PAGES.items() if BLOCK.search(text)))
async def test_a_pages_code_runs(page, tmp_path, monkeypatch):
    module = types.ModuleType("page")
    monkeypatch.setitem(sys.modules, "page", module)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    for block in BLOCK.finditer(PAGES[page]):
        source = "\n" * PAGES[page].count("\n", 0, block.start(1)) + block[1]
        code = compile(source, str(ROOT / page), "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        if "asyncio.run(" in source:
            await asyncio.to_thread(exec, code, vars(module))
        elif inspect.isawaitable(result := eval(code, vars(module))):
            await result


def test_links_lead_to_files_and_headings():
    broken = []
    for page, text in PAGES.items():
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", text, flags=re.DOTALL)
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
            target = (ROOT / page).parent / path if path else ROOT / page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page}: {path}#{anchor}")
    assert broken == []


def anchors(path):
    headings = re.findall(r"^#+ (.+)", path.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_readme_lists_every_page():
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in PAGES["README.md"]] == []


def test_every_setting_is_documented():
    pages = PAGES["docs/settings.md"] + PAGES["docs/guarantees.md"]
    assert [name for name in Settings.model_fields if f"`{name}`" not in pages] == []


def test_every_event_is_documented():
    assert [name for name in EVENT_CLASSES if f"`{name}`" not in MANUAL] == []


def test_every_error_code_is_documented():
    for layer in ("domain", "projections", "commands"):
        for module in pkgutil.walk_packages(import_module(f"turnlog.{layer}").__path__, f"turnlog.{layer}."):
            import_module(module.name)
    for name in ("adapters.http.errors", "chat", "host"):
        import_module(f"turnlog.{name}")
    classes = [turnlog.TurnlogError]
    for cls in classes:
        classes += cls.__subclasses__()
    codes = {cls.code for cls in classes if cls.__module__.startswith("turnlog")}
    assert [code for code in codes if f"`{code}`" not in MANUAL.lower()] == []


def test_the_architecture_names_files_that_exist():
    paths = re.findall(
        r"`((?:app|adapters|commands|domain|projections|tests|tools|docs)/[\w/.]*)`", PAGES["docs/architecture.md"]
    )
    assert len(paths) > 50
    assert [path for path in paths if not (ROOT / path).exists()] == []
