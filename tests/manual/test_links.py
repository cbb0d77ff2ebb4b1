"""Every relative link of the manual leads to a file, and to a heading in it."""

import re
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]
DOCS = sorted(REPOSITORY.glob("docs/**/*.md"))
PAGES = [*sorted(REPOSITORY.glob("*.md")), *sorted(REPOSITORY.glob("*/README.md")), *DOCS]


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.M | re.S)


def anchors(page):
    """As GitHub makes them: a repeated heading gets a number."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    slugs = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
    return {f"{slug}-{n}" if (n := slugs[:place].count(slug)) else slug for place, slug in enumerate(slugs)}


def links(page):
    """Each as its file and its anchor."""
    for link in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        if not re.match(r"\w+:", link):
            path, _, anchor = link.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPOSITORY)))
def test_links_resolve(page):
    for target, anchor in links(page):
        assert target.exists() and target.is_relative_to(REPOSITORY), target
        assert not anchor or anchor in anchors(target), f"{target}#{anchor}"


def test_the_readme_lists_every_page():
    assert set(DOCS) <= {target for target, _ in links(REPOSITORY / "README.md")}
