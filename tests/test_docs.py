"""Every Python example in the README and the docs runs, and every link between pages holds."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def program_of(page):
    """The page's examples as one program, each on the lines where the page has it."""
    lines, is_inside = [], False
    for line in page.read_text(encoding="utf-8").splitlines():
        is_fence = line.startswith("```")
        lines.append(line if is_inside and not is_fence else "")
        is_inside = line == "```python" if is_fence else is_inside
    return "\n".join(lines)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if program_of(page).strip()], ids=lambda page: page.stem
)
def test_the_examples_run(page, tmp_path):
    (tmp_path / "example.py").write_text(program_of(page), encoding="utf-8")
    command = [sys.executable, "-c", "import example"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=100)
    assert result.returncode == 0, result.stderr


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"


def test_the_sites_menu_and_the_readme_have_every_page():
    names = {page.name for page in PAGES} - {"README.md", "CHANGELOG.md"}
    assert set(re.findall(r"[\w-]+\.md", (ROOT / "mkdocs.yml").read_text("utf-8"))) == names
    linked = re.findall(r"docs/([\w-]+\.md)", (ROOT / "README.md").read_text("utf-8"))
    assert set(linked) == names - {"index.md"}


def test_the_changelog_has_no_entry_twice():
    """Git merges that file by keeping both sides, which can double a line."""
    lines = (ROOT / "CHANGELOG.md").read_text("utf-8").splitlines()
    entries = [line for line in lines if line.startswith("- ")]
    assert [entry for entry in entries if entries.count(entry) > 1] == []
