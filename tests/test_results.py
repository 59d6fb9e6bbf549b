"""The page of results, and the README's copy of its headlines."""

import pkgutil

import benchmarks
from benchmarks._page import HEADLINES, NAMES, publish
from benchmarks._table import Table
from npuc.version import __version__
from tests.conftest import ROOT


def test_the_readme_repeats_the_headlines_of_this_release():
    page, headlines = (
        (ROOT / "docs/results.md").read_text(),
        HEADLINES.search((ROOT / "README.md").read_text())[0],
    )
    assert f"## Headlines\n\n{headlines}\n## " in page, "run make bench"
    assert f"npuc {__version__}," in page, "run make bench"


def test_every_benchmark_has_a_place_on_the_page():
    modules = [x.name for x in pkgutil.iter_modules(benchmarks.__path__) if not x.name.startswith("_")]
    assert sorted(NAMES) == sorted(modules)


def test_a_run_writes_its_tables_its_misses_and_the_headlines(tmp_path):
    table = Table("Arenas", "at most 0.5", ["Model", "Ratio"], "Beside the peer.")
    table.add("small", 0.4, met=True)
    table.add("large", 0.6, met=False, known=True)
    table.headline("Arena", r"0.49 \1")
    (tmp_path / "docs").mkdir()
    (tmp_path / "README.md").write_text("Before\n<!-- headlines -->\nstale\n<!-- /headlines -->\nAfter\n")
    publish({name: [] for name in NAMES} | {NAMES[0]: [table]}, tmp_path)
    page, readme = ((tmp_path / name).read_text() for name in ("docs/results.md", "README.md"))
    assert "Beside the peer. Goal: at most 0.5." in page and "| large | 0.6 | **no** |" in page
    assert "## Goals missed\n\n- Arenas: large.\n" in page
    assert HEADLINES.search(readme)[0] == "| Measure | Result |\n|---|---|\n| Arena | 0.49 \\1 |\n"
    assert readme.startswith("Before\n") and readme.endswith("After\n")


def test_only_an_unknown_miss_fails_a_run():
    table = Table("Arenas", "at most 0.5", ["Model"])
    table.add("explained", met=False, known=True)
    assert table.met
    table.add("new", met=False)
    assert not table.met
