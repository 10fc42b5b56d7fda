"""The docs agree with the product: their links resolve, and their command lines, configs and policies are accepted."""

import re
import shlex
import tomllib
from functools import cache
from itertools import pairwise
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import typer
from markdown_it import MarkdownIt

from chidorictl import dispatch
from chidorid.config import Config
from chidorid.policy import parsing

ROOT = Path(__file__).parents[2]
PATTERNS = (
    "*.md",
    "docs/*.md",
    "clients/*/README.md",
    "console/README.md",
    "examples/*/README.md",
    "tests/*/README.md",
)
PAGES = sorted(page for pattern in PATTERNS for page in ROOT.glob(pattern))
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


@cache
def tokens(page):
    """A page's Markdown tokens in order, with the inline ones after the token that holds them."""
    blocks = MarkdownIt().enable("table").parse(page.read_text())
    return [token for block in blocks for token in (block, *(block.children or ()))]


def anchors(page):
    """The anchors that GitHub gives a page's headings."""
    for opening, heading in pairwise(tokens(page)):
        if opening.type == "heading_open":
            text = "".join(part.content for part in heading.children)
            yield re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-")


def relative_links(page):
    for token in tokens(page):
        targets = [token.attrs[name] for name in ("href", "src") if name in token.attrs]
        if token.type in ("html_block", "html_inline"):
            targets += re.findall(r'(?:href|src)="([^"]+)"', token.content)
        yield from (link for link in map(urlsplit, targets) if not link.scheme)


def resolves(page, link):
    target = (page.parent / link.path).resolve() if link.path else page
    return target.exists() and (not link.fragment or link.fragment in anchors(target))


@each_page
def test_every_relative_link_and_anchor_resolves(page):
    assert [link.geturl() for link in relative_links(page) if not resolves(page, link)] == []


def test_the_index_lists_every_page():
    listed = {link.path for link in relative_links(ROOT / "docs/README.md")}
    assert {page.name for page in ROOT.glob("docs/*.md")} - listed == {"README.md"}


def command_lines(text):
    """The words after each `chidorictl` in some shell text, up to the end of that command."""
    for found in re.finditer(r"(?:^|(?<=[ (]))chidorictl (.*)", text.replace("\\\n", " "), re.MULTILINE):
        lexer = shlex.shlex(found[1], posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        words = []
        for word in lexer:
            if word and word[0] in "|&;<>)":
                break
            words.append(word)
        yield words


@cache
def root_command():
    return dispatch.load()


def problem_with(words, *, whole):
    """Why `chidorictl` would refuse these words, or None. Prose may name a command or a flag without its arguments.

    Only the parser runs, since converting the values would read files and ask a daemon for runs.
    """
    if words == ["--version"]:  # `main` answers this before typer is loaded.
        return None
    command = root_command()
    while hasattr(command, "commands") and words and not words[0].startswith("-"):
        name, *words = words
        if name == "COMMAND":
            return None
        if name not in command.commands:
            return f"no command {name}"
        command = command.commands[name]
    try:
        values, extra, _ = command.make_parser(typer.Context(command)).parse_args(words if whole else [*words, "VALUE"])
    except typer.TyperException as error:
        return error.format_message()
    missing = [each.name for each in command.params if each.required and values.get(each.name) is None]
    if whole and (extra or missing) and "help" not in values:
        return f"extra arguments {extra}, missing {missing}"
    return None


@each_page
def test_every_command_line_parses(page):
    problems = {
        shlex.join(words): problem
        for token in tokens(page)
        if token.type == "code_inline" or (token.type == "fence" and token.info in ("sh", "yaml", "console"))
        for words in command_lines(token.content)
        if (problem := problem_with(words, whole=token.type == "fence"))
    }
    assert problems == {}


@pytest.mark.parametrize(
    "line", ["runn a.py", "daemon pause", "run a.py --modle echo", "show", "show a b", "fork a --at"]
)
def test_a_wrong_command_line_is_noticed(line):
    (words,) = command_lines(f"x=$(chidorictl {line} | head)  # A comment.")
    assert problem_with(words, whole=True)


@each_page
def test_every_config_and_policy_is_valid(page):
    for block in (token.content for token in tokens(page) if token.type == "fence" and token.info == "toml"):
        document = tomllib.loads(block)
        if "rule" in document:
            parsing.parse(page.name, block)
        elif next(iter(document)) in Config.model_fields:
            Config.check(document, "")


def test_a_rule_can_name_each_documented_target():
    (row,) = re.findall(r"^\| `target` \| (.*)", (ROOT / "docs/policy.md").read_text(), re.MULTILINE)
    targets = [re.sub(r"<\w+>", "*", target) for target in re.findall(r"`([^`]+)`", row)]
    assert "run:wait" in targets
    for target in targets:
        assert parsing.parse("policy.toml", f'[[rule]]\ntarget = "{target}"\ndecision = "deny"').rules
