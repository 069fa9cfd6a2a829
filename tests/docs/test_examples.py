"""The examples in the README and the docs run, and their links lead somewhere."""

import re
import shlex

import pytest

from tests.support.ports import free_port
from tests.support.processes import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, language):
    """Except those marked as fragments."""
    return re.findall(rf"(?<!<!-- fragment -->\n)^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def name(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=name)
def test_a_pages_python_runs_as_one_script(page, processes, tmp_path):
    code = "\n\n".join(blocks(page, "python"))
    (tmp_path / "example.py").write_text(code)
    under_pytest = ("-m", "pytest", "-q") if "\ndef test_" in f"\n{code}" else ()
    assert processes.python(*under_pytest, "example.py").wait(120) == 0


def test_the_quickstarts_commands_work_as_typed(processes, tmp_path):
    page = ROOT / "docs" / "quickstart.md"
    (tmp_path / "flows.py").write_text(blocks(page, "python")[0])
    _install, dev, verbs, _cluster = blocks(page, "sh")
    processes.start(*shlex.split(dev), "--port", free_port()).wait_for_output("/ui")
    done = processes.run("sh", "-ec", verbs, timeout=120)
    assert done.returncode == 0 and "paid 4200 to e-17" in done.output


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_a_pages_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
