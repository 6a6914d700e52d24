"""The manual's commands and snippets, and the notebooks, run as they stand."""

import re
import shlex
from pathlib import Path

import nbclient
import nbformat
import pytest
import typer.main

import geoml
from geoml_cli.main import build_app

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
CODE_BLOCK = re.compile(r"^```(sh|python|toml)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# The commands that bash and PowerShell split into the same arguments. PowerShell splits a word such
# as -o=a.tif at its dot, stops parsing at --%, and in version 5 drops an empty argument.
ARGUMENT = r"""(?:-[A-Za-z]|(?!-[A-Za-z]|--%)[\w./:=+%-]+|"[^"$`\\!\u2018-\u201e]+")"""
PORTABLE_COMMAND = re.compile(rf"(?:[\w.]+(?: +{ARGUMENT})*)?(?:(?:^| +)#.*)?")


def find_code_blocks(page):
    return CODE_BLOCK.findall(page.read_text("utf-8"))


@pytest.mark.parametrize(
    "page", [p for p in PAGES if find_code_blocks(p)], ids=lambda page: page.name
)
def test_page_examples_run(page, tmp_path, monkeypatch, cli):
    monkeypatch.chdir(geoml.copy_sample(tmp_path))
    namespace = {}
    for language, code in find_code_blocks(page):
        if language == "python":
            exec(compile(code, page.name, "exec"), namespace)
        elif language == "toml" and (file := re.match(r"# (\w+\.toml)\n", code)):
            Path(file[1]).write_text(code, "utf-8")
        elif language == "sh":
            for line in code.replace("\\\n", " ").splitlines():
                if arguments := shlex.split(line, comments=True):
                    assert arguments[0] == "geoml"
                    cli(*arguments[1:])


def list_unportable_commands(commands):
    return [command for command in commands if not PORTABLE_COMMAND.fullmatch(command)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_are_portable(page):
    blocks = [code for language, code in find_code_blocks(page) if language == "sh"]
    assert list_unportable_commands("".join(blocks).splitlines()) == []


def iterate_help_examples(command):
    yield " ".join(command.help.partition("Example:")[2].split())
    for subcommand in getattr(command, "commands", {}).values():
        yield from iterate_help_examples(subcommand)


def test_help_examples_are_portable():
    examples = iterate_help_examples(typer.main.get_command(build_app()))
    assert list_unportable_commands(examples) == []


def test_portable_commands_exclude_the_syntax_of_either_shell():
    endings = [
        *(
            "\\",
            "&& geoml",
            "01,02",
            "slope(a)",
            "{year}",
            "@a",
            "$a",
            "*.tif",
            "~/a",
            "a#b",
            "--%",
        ),
        *("-o=a.tif", 'a="b c"', "'a'", '""', '"$a"', '"a`b"', r'"a\"b"', "> a.txt"),
    ]
    commands = [f"geoml info {ending}" for ending in endings]
    assert list_unportable_commands(commands) == commands


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    links = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [link for link in links if not (page.parent / link).exists()] == []


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda p: p.name)
def test_notebook_runs_and_displays_an_image(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    nbclient.execute(notebook, cwd=str(tmp_path), kernel_name="python3")
    outputs = [output.get("data", {}) for c in notebook.cells for output in c.get("outputs", [])]
    assert any("image/png" in data or "<img" in data.get("text/html", "") for data in outputs)
