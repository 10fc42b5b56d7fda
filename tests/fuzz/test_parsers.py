"""The parsers that do no I/O. Each accepts its input or refuses it with an error of ours, in a bounded time."""

import gzip
import json
import math
import zlib
from itertools import islice, pairwise

import orjson
import pytest
import zstandard

from chidori_client._codec import failures
from chidori_client._codec.sites import Sites
from chidori_common import file_names, quantities
from chidori_common.redaction import credentials, placeholders
from chidori_common.redaction.replacer import StreamReplacer
from chidori_common.views.backtest_results.thresholds import Thresholds
from chidori_journal.errors import Invalid
from chidori_journal.model import labels
from chidori_journal.model.files import File, Manifest, folders_of
from chidorictl.arguments.filters import age_ms
from chidorictl.arguments.options import parse_labels
from chidorictl.exits import UsageError
from chidorid.config import load_config
from chidorid.folders import git_ignore
from chidorid.matching.comparing import Comparer
from chidorid.matching.conversation import Conversation
from chidorid.matching.ignore import IgnoreRules, parse_rules
from chidorid.operations.rules import workspaces
from chidorid.redaction import deltas
from chidorid.retry_after import retry_after_s
from chidorid.schedules.ticks import Ticks
from chidorid.server.config_check import check_settings
from chidorid.web import addresses, encodings, varying
from fuzz.mutations import mutated_bytes, mutated_document, mutated_text, toml
from fuzz.samples import CONFIG, MODEL_REQUESTS
from fuzz.search import search

pytestmark = pytest.mark.slow

SECRET = "made-up/Key+7Qz9 é4Xw81Lm"


def texts(*samples, pieces=()):
    return lambda random: mutated_text(random, random.choice(samples), pieces)


def documents(*samples, pieces=()):
    return lambda random: mutated_document(random, random.choice(samples), pieces)


def test_durations_rates_and_budgets():
    def duration(text):
        assert 0 <= quantities.parse_duration_ms(text) <= quantities.LONGEST_MS

    def rate(text):
        parsed = (quantities.parse_budget if "$" in text or "USD" in text else quantities.parse_rate)(text)
        assert 0 < parsed.amount < math.inf and 0 < parsed.period_ms <= quantities.LONGEST_MS

    search(1000, texts("90s", "1h30m", "2.5 days"), duration, ValueError, " is ")
    search(1000, texts("20/h", "5/10m", "5 USD/day", "$0.50/h"), rate, ValueError, " is not a ")


def test_filters_and_thresholds():
    def threshold(text):
        parsed = Thresholds.parse([text], None if "=" in text else text, no_regression=False)
        assert all(map(math.isfinite, [*parsed.min_scores.values(), parsed.max_worse or 0]))

    search(500, texts("30d", "1.5 h", "0"), age_ms, UsageError)
    search(
        500, texts("customer=7", "a.b/c=d=e"), lambda text: labels.check(parse_labels([text])), (UsageError, Invalid)
    )
    search(500, texts("polite=0.8", "3", "0.5"), threshold, ValueError, " takes a number")


def test_cron_expressions_and_time_zones():
    def check(given):
        start_ms = 1_800_000_000_000
        ticks = Ticks(*given)
        found = [start_ms, *islice(ticks.after(start_ms), 3)]
        assert all(earlier < later for earlier, later in pairwise(found))
        assert ticks.latest(start_ms, found[-1]) == (found[-1] if found[1:] else None)

    pieces = ["*", "/", ",", "-", "L", "W", "#", "5", "31", "60", " ", "SUN", "FEB"]
    crons = texts("*/15 9-17 * * MON-FRI", "0 30 2 L 3 *", "0 0 29 2 0#5", "@daily", "0 0 LW * 5L", pieces=pieces)
    zones = texts("Europe/Paris", "UTC", pieces=["..", "/"])
    search(1500, lambda random: (crons(random), "Australia/Lord_Howe"), check, Invalid)
    search(200, lambda random: ("0 3 * * *", zones(random) if random.random() < 0.9 else "UTC"), check, Invalid)


def test_the_config(tmp_path):
    def make(random):
        content = toml(mutated_document(random, dict(random.sample(list(CONFIG.items()), 2))))
        pieces = [b"\n[[notify]]\n", b"\n[runs]\n", b"nan", b"inf", b'"""', b"[" * 2000, b"9" * 5000]
        return mutated_bytes(random, content, pieces) if random.random() < 0.3 else content

    def check(content):
        path.write_bytes(content)
        check_settings(load_config(path))

    path = tmp_path / "config.toml"
    search(300, make, check, Invalid, str(path))


def test_urls():
    def check(text):
        url = addresses.for_policy(addresses.parse(text))
        assert url.scheme in ("http", "https") and 0 < url.port < 2**16 and url.path.startswith("/")

    samples = ("https://a:b@Site.invalid.:8443/a/../b;c?d=%41#e", "http://[2001:db8::1]/", "http://é.invalid")
    search(800, texts(*samples, pieces=["@", "[", "]", "%2e", "xn--", "..", "。", "#"]), check, ValueError)


def test_headers():
    def check(text):
        waits = (retry_after_s({name: text}) for name in ("retry-after", "retry-after-ms"))
        assert all(math.isfinite(wait_s or 0) for wait_s in waits)
        varying.left_out({"content-type": text, text: "1"}, b"--a1\r\n")
        credentials.is_credential_field(text, text)

    samples = ("120", "Wed, 21 Oct 2037 07:28:00 +0100", 'multipart/form-data; boundary="a1"', "x-amzn-trace-id")
    search(1000, texts(*samples), check)


def test_compressed_bodies():
    def make(random):
        encoding, body = random.choice(bodies)
        return encoding, mutated_bytes(random, body, [b"\xff" * 8, body])

    def check(given):
        assert len(encodings.decoded(given[1], given[0], 1000) or b"") <= 1000

    unsized = zstandard.ZstdCompressor(write_content_size=False).compress
    forms = [("gzip", gzip.compress), ("deflate", zlib.compress), ("zstd", zstandard.compress), ("zstd", unsized)]
    bodies = [(encoding, compress(b"ab" * size)) for encoding, compress in forms for size in (400, 10**6)]
    search(1000, make, check)


def test_ignore_rules():
    def check(tables):
        rules = IgnoreRules(parse_rules(json.dumps(tables)))
        for mask in (rules.skeletons, rules.output):
            assert mask.reconciled(request, request) == (request, request)
            mask.apply(request)
        rules.same_file("logs/a.txt", b"stamp 1 \xff", b"stamp 2 \xff")

    request = MODEL_REQUESTS[0]
    tables = [
        {"pattern": r"stamp \d+"},
        {"in": "files", "path": "logs/*.txt"},
        {"path": 'body.messages[*]["content"]', "pattern": "(?i)h."},
        {"in": "output", "path": "output.**.name"},
    ]
    pieces = ["**", "[", "]", '["', '"]', "[z-a]", "(", "{999}", r"\C", r"\ud800", "."]
    search(600, documents(*([table] for table in tables), pieces=pieces), check, Invalid, "replay.ignore")


def test_model_requests_as_a_resume_compares_them():
    def check(given):
        recorded, issued = (Conversation.parse(orjson.dumps(each)) for each in given)
        comparer = Comparer(IgnoreRules(parse_rules('[{"pattern": "[0-9]+"}]')))
        assert comparer.may_stand_for(issued, issued)
        assert comparer.exact_key(recorded) != comparer.exact_key(issued) or comparer.may_stand_for(recorded, issued)

    search(300, lambda random: (each := random.choice(MODEL_REQUESTS), mutated_document(random, each)), check)


def test_gitignore_files():
    def check(text):
        rules = git_ignore.IgnoreRules(lambda path: text.encode())
        for path in ("a.log", "build/a/b.o", "a" * 200):
            rules.ignores(path)

    pieces = ["**", "[", "]", "[z-a]", "[[:alpha:]]", "[^", "!", "\\", "*a" * 30, "&&", "--"]
    search(600, texts("*.log\n!a.log\n/build/\n", "build/**/[a-c].o\n\\#a \n", pieces=pieces), check)


def test_listings_of_a_tree():
    def make(random):
        kinds = ("file", "file", "link", "folder")
        paths = (random.choice(["a", "a/b", "a/b/c", "/tmp/a", "d\0ff"]) for _ in range(3))
        changed = (mutated_text(random, path, pieces) if random.random() < 0.3 else path for path in paths)
        return [(path, random.choice(kinds)) for path in changed]

    def check(listing):
        entries = [
            (path, File("", 0, kind=kind) if kind == "folder" else File("id", 1, kind=kind)) for path, kind in listing
        ]
        workspaces.put_recorded(manifest := Manifest(), entries, {"id": b"../.."})
        assert Manifest.decode(manifest.encode()).entries == manifest.entries
        for path in manifest.entries:
            assert not {b"", b".", b".."} & set(file_names.to_bytes(path.removeprefix("/tmp/")).split(b"/"))
            assert all(manifest.is_folder(folder) and not manifest.file(folder) for folder in folders_of(path))

    pieces = ["..", "/", "\0" + "2f", "\0" + "2e", "\0" + "80", "\0c3\0a9", "\0zz"]
    search(1500, make, check, Invalid)


def test_placeholders_give_back_any_text_and_show_no_secret():
    def make(random):
        text = mutated_text(random, f"a {SECRET} b __redacted_KEY__ c", pieces)
        return text, sorted(random.sample(range(len(text) + 1), 3))

    def check(given):
        text, cuts = given
        stored = concealer.text(text).encode()
        assert SECRET.encode() not in stored and placeholders.fill(stored, {"KEY": SECRET}.get) == text.encode()
        document = json.dumps({text: [text]}).encode()
        assert json.loads(placeholders.fill_json(concealer.json(document), {"KEY": SECRET}.get)) == json.loads(document)
        parts = [text[start:stop] for start, stop in pairwise([0, *cuts, len(text)])]
        stream = StreamReplacer(concealer.replacer)
        assert b"".join(stream.feed(part.encode()) for part in parts) + stream.finish() == stored
        regrouped = deltas.regroup([("text", part) for part in parts], concealer.replacer, is_final=True)
        assert "".join(concealer.text(part) for _, part in regrouped).encode() == stored

    concealer = placeholders.Rewriter.concealing([("KEY", SECRET)])
    pieces = [
        "__redacted_",
        "__redacted",
        "_",
        "__",
        "~",
        "~url__",
        SECRET[:9],
        *map(bytes.decode, concealer.replacer.replacements),
    ]
    search(1500, make, check)


def test_credentials_in_variables():
    samples = (
        "postgresql://ada:Zq81xLw0Pa@db.invalid:5432/shop?sslkey=a&password=Hk27bQ9z",
        "Server=a;Pwd='Zq81xLw0Pa';",
        SECRET,
    )
    make = texts(*samples, '{"private_key": "Zq81xLw0Pa"}', pieces=["@", "://", "%zz", "=", ";", "[", "'"])
    search(1000, make, lambda text: credentials.credentials_among({"SHOP_URL": text, "SHOP_TOKEN": text}))


def test_recorded_errors_are_always_rebuilt(tmp_path):
    def check(data):
        failure.data = json.dumps(data).encode()
        rebuilt = failures.to_exception(failure, 1)
        assert isinstance(rebuilt, Exception) and isinstance(str(rebuilt), str)

    error = ExceptionGroup("both", [OSError(2, "gone", "a.txt"), json.JSONDecodeError("bad", "{", 1)])
    error.__cause__, error.order = KeyError("id"), {"id": 7, "tags": {1, 2}}
    failure = failures.to_failure(error, Sites(str(tmp_path)))
    search(300, documents(json.loads(failure.data)), check)
