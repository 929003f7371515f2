import re

import pytest

from substrate import Reason
from substrate.config.source import Source
from substrate.daemon.config import parse_config
from substrate.features.conversations.checker import read_protocol
from substrate.features.workflows.checker import read_workflow
from tests.harness import ROOT

PAGES = sorted([ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md", *(ROOT / "docs").rglob("*.md")])


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere_and_configs_are_valid(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
    for text in blocks(page, "yaml"):
        read = {"protocol": read_protocol, "workflow": read_workflow}.get(text.partition(":")[0])
        assert read(Source.parse(text, page)) if read else parse_config(text.encode(), page).source.data


def test_the_index_lists_every_page():
    index = ROOT / "docs" / "README.md"
    listed = {index.parent / path for path in re.findall(r"\]\(([^)#]+\.md)\)", index.read_text())}
    assert set(index.parent.rglob("*.md")) - listed == {index}


def test_every_reason_is_explained():
    page = (ROOT / "docs" / "reference" / "errors.md").read_text()
    assert set(re.findall(r"^\| `([A-Z_]+)`", page, re.MULTILINE)) == set(Reason), "run `make generated`"


def test_the_adapter_in_the_manual_works_as_a_third_partys(serve, tmp_path):
    (tmp_path / "greetings.py").write_text(blocks(ROOT / "docs/internals/adapters.md", "python")[0])
    about = tmp_path / "greetings-1.0.dist-info"
    about.mkdir()
    (about / "METADATA").write_text("Name: greetings\nVersion: 1.0\n")
    (about / "entry_points.txt").write_text("[substrate.adapters]\ngreetings = greetings:GreetingsAdapter\n")
    broker = serve({"greetings": {"french": "Bonjour"}}, env={"PYTHONPATH": str(tmp_path)})
    assert broker.client().call("french.greet").text == "Bonjour, operator"
