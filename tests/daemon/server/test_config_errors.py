"""A bad setting is refused with its line and its cause."""

import pytest

from chidori_common.quantities import parse_budget, parse_duration_ms, parse_rate
from chidori_journal.errors import Invalid
from chidorid.config import load_config
from chidorid.providers.registry import Providers
from chidorid.settings import Settings

# Each case follows these eight lines, which mention its keys in ways that must not be taken for it.
BEFORE = '''# concurrency = 0
[queues.other]
concurrency = 2
[runners]
".x" = ["""
[queues.support]
concurrency = 0
"""]
'''


@pytest.mark.parametrize(
    ("config", "line", "cause"),
    [
        ("[queues.support]\n\nconcurrency = 0", 3, "queues.support.concurrency: Input should be greater than 0"),
        ("[queues.support]\nconcurency = 1\nper_key = 1", 2, "queues.support.concurency: unknown key"),
        ("[queues.a]\r\nstarts_per_key = '20/fortnight'\r\n", 2, "'20/fortnight' is not a rate"),
        ("[queues]\na.per_key = 1\nb = { budget_per_key = '5 EUR/day' }", 3, "'5 EUR/day' is not a budget"),
        ("[queues.a]\nstarts_per_key = 20", 2, "'20' is not a rate"),
        ("[queues.a]\nwhen_busy = 'drop'", 2, "'wait', 'reject' or 'replace'"),
        ("[queues.a]\nconcurrency = 1\nwhen_busy = 'replace'", 3, "needs per_key"),
        ('\n[queues."a b"]', 2, "this name is not allowed"),
        ("[sandbox]\nread = [\n  '/a',\n  'b',\n]", 2, "sandbox.read[1]"),
        ("[secrets.my-key]\nenv = 'A'", 1, "hosts: Field required"),
        ("[queus.a]\nper_key = 1", 1, "queus: unknown key"),
        ("[queues.a]\nper_key = \n", 2, "Invalid value"),
        ("[queues.a]\nwhen_busy = '''wait", 2, "at end of document"),
        ("[providers.my-own]\napi = 'openai'\nbase_url = 'nowhere'", 3, "must be a URL"),
        ("[secrets.a]\nhosts = ['a.test']\nfile = 'missing'", 3, "cannot read"),
        ("[hosts.api.github.com]\nmax_concurrent = 2", 1, "put a name that has dots in quotes"),
        ("[providers.openai.models.gpt-4.1]\nmax_concurrent = 2", 1, "put a name that has dots in quotes"),
        ("[prices.gpt-4.1]\ninput = 1\noutput = 2", 1, "put a name that has dots in quotes"),
        ("[hosts.'localhost:80800']", 1, "not allowed: name a host as"),
        ("[providers.opnai]\nmax_concurrent = 2", 1, "'opnai' is not built in; these are: "),
        ("[notify]\nurl = 'https://a.test'", 1, "write [[notify]] with two brackets"),
        ("[queues]\nconcurrency = 1", 2, "queues.concurrency: Input should be a valid dictionary;"),
        ('[policy]\nceiling = "a\\u0000"', 2, "cannot have a NUL"),
        pytest.param("a = " + "[" * 2000, 1, "recursion", id="a deep list"),
        pytest.param("a = " + "9" * 5000, 1, "digits", id="a huge number"),
        ("[policy]\nceiling = 'missing.toml'", 2, "cannot read"),
    ],
)
def test_a_bad_setting_is_refused_with_its_line(tmp_path, config, line, cause):
    path = tmp_path / "config.toml"
    path.write_text(BEFORE + config)
    with pytest.raises(Invalid) as refused:
        loaded = load_config(path)
        with loaded.naming_lines():
            Providers(loaded, {})
            Settings(loaded, {})
    assert str(refused.value).startswith(f"{path}:{8 + line}: ")
    assert cause in str(refused.value)


def test_durations_rates_and_budgets_are_read_as_people_write_them():
    durations = {"90s": 90_000, "10m": 600_000, "1h30m": 5_400_000, "1.5 hours": 5_400_000, "30d": 2_592_000_000}
    assert {text: parse_duration_ms(text) for text in durations} == durations
    rates = [parse_rate("20/h"), parse_rate("5 / 10m"), parse_budget("5 USD/day"), parse_budget("$0.50/h")]
    assert [(rate.amount, rate.period_ms) for rate in rates] == [
        (20, 3_600_000),
        (5, 600_000),
        (5, 86_400_000),
        (0.5, 3_600_000),
    ]


@pytest.mark.parametrize(
    ("parse", "texts"),
    [
        (parse_duration_ms, ["", "10", "m", "-5m", "10x", "10m!", "1e3s", "999999d"]),
        (parse_rate, ["20", "0/h", "1.5/h", "20/0s", "/h", "20/"]),
        (parse_budget, ["5/day", "0 USD/day", "5 USD", "$5 USD/day"]),
    ],
)
def test_anything_else_is_refused(parse, texts):
    for text in texts:
        with pytest.raises(ValueError, match=r"is not a|longer than"):
            parse(text)
