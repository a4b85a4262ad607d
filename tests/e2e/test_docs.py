"""The manual's links lead somewhere, and the names and programs that it shows are real."""

import os
import re
import shlex
import subprocess

import pytest

from support import ROOT

README = ROOT / "README.md"
PAGES = [README, *sorted(ROOT.glob("docs/*.md"))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PUBLIC_NAME = re.compile(r"\b(?:fk|FK|on)_[a-zA-Z]\w*")
# The C examples of each of these pages, one after another, make one file that compiles.
COMPILED = """
    buffers codecs files grpc http http-client http2 loop memory migration pipeline redis-client
    routes server shards sharing udp websocket
""".split()

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def prose(page):
    return FENCED.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    titles = (re.sub(r"\]\(.*?\)", "", heading).lower() for heading in headings)
    return {re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles}


def links(page):
    """The file and the anchor of each link that stays in the tree."""
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


@pytest.fixture(scope="module")
def public_names():
    headers = "".join(path.read_text() for path in ROOT.glob("lib/include/fyke/*.h"))
    return set(PUBLIC_NAME.findall(headers))


@each_page
def test_links_and_anchors_resolve(page):
    for target, anchor in links(page):
        assert target.exists()
        assert not anchor or anchor in anchors(target)


@each_page
def test_names_are_in_a_public_header(page, public_names):
    text = page.read_text()
    defined_here = re.findall(r"^static .*?(\w+)\(", text, re.MULTILINE)
    assert set(PUBLIC_NAME.findall(text)) - public_names - set(defined_here) == set()


@pytest.mark.plain
@pytest.mark.parametrize("name", COMPILED)
def test_the_examples_compile(name):
    blocks = FENCED.findall((ROOT / f"docs/{name}.md").read_text())
    source = "".join(code for kind, code in blocks if kind == "c")
    assert source.startswith("#include")

    compiler = shlex.split(f"{os.environ.get('CC', 'cc')} {os.environ.get('CPPFLAGS', '')}")
    flags = ["-fsyntax-only", "-Wall", "-Werror", "-Wno-unused", f"-I{ROOT}/lib/include"]
    subprocess.run([*compiler, *flags, "-xc", "-"], input=source, text=True, check=True)


def test_the_readme_links_to_every_page():
    assert set(PAGES) - {target for target, _ in links(README)} == {README}


def test_the_readme_shows_the_echo_example():
    (program,) = (code for kind, code in FENCED.findall(README.read_text()) if kind == "c")
    assert program == (ROOT / "docs/examples/echo.c").read_text().split("*/\n", 1)[1]
