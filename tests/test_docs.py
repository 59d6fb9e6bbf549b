import json
import re

from docs import make_config, make_operators
from tests.conftest import ROOT


def test_the_operator_page_is_current():
    assert make_operators.PAGE.read_text() == make_operators.page(), "run python docs/make_operators.py"


def test_the_config_page_and_schema_are_current():
    assert make_config.PAGE.read_text() == make_config.page(), "run python docs/make_config.py"
    assert make_config.SCHEMA.read_text() == make_config.schema(), "run python docs/make_config.py"


def anchors(page):
    """Those that GitHub gives to the headings."""
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in headings}


def links(page):
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text())
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in found]


def test_every_link_leads_to_a_file_or_a_heading():
    for page in [*ROOT.glob("*.md"), ROOT / "samples/README.md", *ROOT.glob("docs/**/*.md")]:
        for file, anchor in links(page):
            assert file.exists(), f"{page.name} links to {file}"
            assert not anchor or anchor in anchors(file), f"{page.name} links to {file.name}#{anchor}"


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    assert {index, *(file for file, _ in links(index))} == set(ROOT.glob("docs/**/*.md"))


def named(page):
    """The words that a page sets in code."""
    return set(re.findall(r"\w[\w-]*", " ".join(re.findall(r"`([^`\n]+)`", (ROOT / page).read_text()))))


def test_the_manual_names_every_pass(npuc_cli):
    steps = {line.split()[0] for line in npuc_cli("opt", "--list-passes").stdout.splitlines()[1:]}
    assert steps - named("docs/internals/passes.md") == set()


def test_the_manual_names_every_key_of_the_report(npuc_cli, samples):
    report = json.loads(npuc_cli("compile", samples / "digits.onnx", "--json").stdout)
    keys = {*report, *report["outputs"][0], *report["layers"][0]}
    assert keys - named("docs/reference/report.md") == set()
