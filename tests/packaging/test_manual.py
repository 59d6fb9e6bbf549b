"""Follows each page of the manual as a reader would. docs/internals/architecture.md states the rules."""

import __future__

import os
import re
import shlex
import shutil
import sys
import textwrap
from contextlib import chdir
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from npuc.cli import main
from tests import qemu
from tests.conftest import ROOT

README = ROOT / "README.md"
PAGES = [README, *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.S | re.M)
NOT_RUN = "# Needs "
# The installs have tests of their own, and the benchmarks need the corpus.
SETUP = re.compile(r"make |source |git clone |cd npuc$|pip install |python3? -m (venv|benchmarks)")
TOOLS = {"cmake": ["cmake", "cc"], "qemu/": [qemu.GCC, qemu.QEMU]}


def blocks(page):
    return [(language, textwrap.dedent(text)) for language, text in BLOCK.findall(page.read_text())]


def lines_of(block):
    lines = (line.split(" # ")[0].strip() for line in block.replace("\\\n", " ").splitlines())
    return [line for line in lines if line and not line.startswith("#")]


def is_runnable(language, block):
    return language in ("sh", "python") and not block.startswith(NOT_RUN)


def command_of(words):
    assert words[0] in main.commands, f"npuc has no command '{words[0]}'"
    return main.commands[words[0]]


def check(line):
    """What can be known of a command without running it."""
    match shlex.split(re.split(r" (?:[|>]|&&) ", line)[0]):
        case ["npuc", "--version" | "--help"]:
            pass
        case ["npuc", *words]:
            command_of(words).make_context(words[0], words[1:])
        case ["make", target, *_]:
            assert re.search(rf"^{target}:", (ROOT / "Makefile").read_text(), re.M), line
        case ["python", "-m", module, *_] if module.startswith("benchmarks."):
            assert (ROOT / f"{module.replace('.', '/')}.py").is_file(), line


def run(line):
    words = shlex.split(line)
    is_simple = not re.search(r"[|&;<>$]", line)
    if is_simple and words[0] == "npuc":
        result = CliRunner().invoke(main, words[1:], catch_exceptions=False)
        assert result.exit_code == 0, f"{line}\n{result.output}"
    elif is_simple and words[0] == "cd":
        os.chdir(words[1])
    else:
        qemu.require(*(tool for sign, tools in TOOLS.items() if sign in line for tool in tools))
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        qemu.call("env", f"PATH={path}", "bash", "-e", "-o", "pipefail", "-c", line)


def follow(page, folder):
    names = {}
    for language, block in (each for each in blocks(page) if is_runnable(*each)):
        with chdir(folder):
            if language == "python":
                exec(compile(block, page.name, "exec", __future__.annotations.compiler_flag), names)
                continue
            for line in lines_of(block):
                if not SETUP.match(line):
                    run(line)


@pytest.fixture(scope="module")
def after_readme(tmp_path_factory):
    """Other pages may use what the README builds."""
    folder = tmp_path_factory.mktemp("checkout")
    for name in ("samples", "configs", "examples"):
        shutil.copytree(ROOT / name, folder / name)
    follow(README, folder)
    return folder


@pytest.mark.packaging
def test_the_readme_leads_to_an_artifact(after_readme):
    assert (after_readme / "build/digits.npu").is_file()


@pytest.mark.packaging
@pytest.mark.parametrize(
    "page", [x for x in PAGES[1:] if any(is_runnable(*each) for each in blocks(x))], ids=lambda x: x.name
)
def test_every_command_of_a_page_succeeds(page, after_readme, tmp_path):
    follow(page, shutil.copytree(after_readme, tmp_path / "checkout"))


@pytest.mark.parametrize("page", PAGES, ids=lambda x: x.name)
def test_every_command_of_a_page_parses(page):
    for language, block in blocks(page):
        if language == "python":
            compile(block, page.name, "exec")
        elif language == "sh":
            for line in lines_of(block):
                check(line)
        else:
            assert not re.search(r"^(\$ )?npuc \w", block, re.M), f"mark this block as sh:\n{block}"
    for span in re.findall(r"`((?:npuc [a-z]|make |python -m )[^`]*)`", BLOCK.sub("", page.read_text())):
        if not span.startswith("npuc"):
            check(span)
            continue
        # Prose leaves out values and required arguments.
        options = (x for x in command_of(span.split()[1:]).params if isinstance(x, click.Option))
        known = {"--help", *(flag for option in options for flag in option.opts)}
        assert set(re.findall(r"(?<= )--[\w-]+", span)) <= known, span
