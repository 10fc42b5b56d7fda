"""No spelling of a path or a URL gets past a rule."""

import json

import pytest

from chidorid.policy.parsing import parse
from chidorid.policy.rules import Policy, Subject
from chidorid.web import addresses


def decide(decision, test, operand, value):
    rule = f'[[rule]]\ntarget = "tool:read"\nargs.path = {{ {test} = {json.dumps(operand)} }}\ndecision = "{decision}"'
    return Policy("supervised", parse("p.toml", rule).rules).decide(Subject("tool:read", {"path": value})).decision


@pytest.mark.parametrize(
    ("test", "operand", "inside", "outside"),
    [
        ("glob", "docs/*.md", "docs/a/b..c.md", "docs/../private/pay.md"),
        ("glob", "docs/*.md", "docs/100%.md", "docs/%2e%2e/private/pay.md"),
        ("glob", "docs/*.md", "docs/a b.md", "docs/%252e%252e%252fpay.md"),
        ("glob", "docs/*.md", "docs/é.md", "docs/..\\private\\pay.md"),
        ("glob", "docs/*.md", "docs/a.md", "docs/\uff0e\uff0e/pay.md"),
        ("glob", "docs/*.md", "docs/a.md", "docs/run.sh\0.md"),
        ("glob", "docs/*.md", "docs/a.md", "docs/a%2fb/../../pay.md"),
        ("glob", "docs/*", "docs/.../a", "docs/.."),
        ("glob", "*.md", "a.md", "../pay.md"),
        ("glob", "../shared/*", "../shared/a", "../shared/../a"),
        ("glob", "https://api.test/v1/*", "https://api.test/v1/a?b=c", "https://api.test/v1/../admin"),
        ("glob", "https://api.test/v1/*", "https://api.test/v1/a?u=http://b", "https://api.test/v1/..;/admin"),
        ("glob", "https://api.test/v1/*", "https://api.test/v1/", "https://api.test/v1/.\t./admin"),
        ("glob", "https://*.api.test/*", "https://a.api.test/b", "https://other.test/.api.test/"),
        ("glob", "https://*.api.test/*", "https://a.b.api.test/", "https://other.test?.api.test/"),
        ("glob", "https://*.api.test/*", "https://a.api.test/", "https://other.test\\.api.test/"),
        ("glob", "https://*.api.test/*", "https://ada@a.api.test/", "https://a.api.test%2f@other.test/.api.test/"),
        ("glob", "https://*.api.test/*", "https://a.api.test/@b", "https://a.api.test\\@other.test/.api.test/"),
        ("glob", "https://api.test*", "https://api.test/a", "https://api.test@other.test/"),
        ("under", "docs", "./docs//a.md", "docs/..\\private"),
        ("under", "docs", "docs", "docs/%2e%2e/private"),
        ("under", ".", "a/b", "~/.ssh/key"),
    ],
)
def test_an_allow_rule_admits_nothing_outside_its_pattern(test, operand, inside, outside):
    assert [decide("allow", test, operand, each) for each in (inside, outside)] == ["allow", "ask"]


@pytest.mark.parametrize(
    ("test", "operand", "inside", "outside"),
    [
        ("glob", "private/*", "docs/../private/pay.md", "docs/private.md"),
        ("glob", "private/*", "./private/pay.md", "./docs/a.md"),
        ("glob", "/etc/*", "//etc/passwd", "etc/passwd"),
        ("glob", "/etc/*", "../../etc/passwd", "docs/a.md"),
        ("glob", "https://bank.test/*", "HTTPS://ada@Bank.test.:443/pay", "https://shop.test/pay"),
        ("glob", "https://bank.test/*", "https://a%2f@bank.test/pay", "https://shop.test/a@bank.test/"),
        ("glob", "*password*", "my password", "see ../notes, or wait.."),
        ("under", "private", "../project/private/pay.md", "privateer/a.md"),
        ("under", "private", "private\\pay.md", "docs\\a.md"),
        ("one_of", "pay.md", "./pay.md", "docs/pay.md"),
    ],
)
def test_a_deny_rule_stops_every_spelling(test, operand, inside, outside):
    assert [decide("deny", test, operand, each) for each in (inside, outside)] == ["deny", "ask"]


@pytest.mark.parametrize(
    ("decision", "path", "expected"), [("allow", "/v1/%252e%252e/admin", "ask"), ("deny", "/v1%5Cusers", "deny")]
)
def test_a_rule_for_a_url_holds_for_a_server_that_decodes_more(decision, path, expected):
    rules = parse("p.toml", f'[[rule]]\ntarget = "http"\nurl.path = "/v1"\ndecision = "{decision}"').rules
    url = addresses.for_policy(addresses.parse(f"https://api.test{path}"))
    assert Policy("supervised", rules).decide(Subject("http", {}, url)).decision == expected
