"""The pure rules of redaction: what is a credential, and how a value goes to its stored form and back."""

import base64
import json
import re
from urllib.parse import quote, quote_plus

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import TypeAdapter
from yarl import URL

from chidori_common.redaction.credentials import credentials_among, is_credential_field, is_credential_header
from chidori_common.redaction.finder import Finder
from chidori_common.redaction.placeholders import Rewriter
from chidori_common.redaction.replacer import Replacer, StreamReplacer
from chidori_journal.fixtures.format import Dummy
from chidorid.redaction import deltas
from chidorid.redaction.vault import Vault, parts_of
from chidorid.web import credentials

SECRET = 'n3v+r/ke"pt&é'
RANDOM = "q7Lm2Xw9Zr4Tb8Kd1Vh6"
ADDRESS = "0xA0b86991c6218b36c1d19D4a2e9Eb0cE3606eB48"
UUID = "6a174c20-f6de-a53c-74d2-6018fcceff64"


def vault_of(**secrets):
    vault = Vault()
    vault.learn(secrets)
    return vault


@pytest.mark.parametrize(
    ("name", "value", "parts"),
    [
        ("API_TOKEN", "made-up-1", ["made-up-1"]),
        ("SECRET_KEY_BASE", "made-up-1\n", ["made-up-1"]),
        ("ACME", RANDOM, [RANDOM]),
        ("AWS_SECRET_ACCESS_KEY", f"/{RANDOM}", [f"/{RANDOM}"]),
        ("DATABASE_URL", "postgres://u:made-up-1@db/x", ["postgres://u:made-up-1@db/x", "made-up-1"]),
        ("SEARCH_URL", "https://u:made-up-1@search.test/", ["made-up-1"]),
        ("SLACK_WEBHOOK_URL", "https://hooks.test/services/made-up", ["services/made-up"]),
        ("RPC_URL", f"https://node.test/v3/{RANDOM}", [f"v3/{RANDOM}"]),
        ("DB_PASSWORD", "postgres", []),
        ("TOKEN_LIMIT", "100000000", []),
        ("TOKEN_ADDRESS", f"0x{RANDOM}", []),
        ("GIT_COMMIT", "3f5e67e9c1b2a3d4e5f60718293a4b5c6d7e8f90", []),
        ("API_KEY_FILE", "keys/service-1.json", []),
        ("GOOGLE_APPLICATION_CREDENTIALS", "/home/me/service-1.json", []),
        ("PWD", "/work/my-project", []),
        ("TOKEN_URL", "https://login.test/oauth/token", []),
        ("REDIS_URL", "redis://cache:6379/0", []),
        ("MODEL", "claude-sonnet-4-5-20250929", []),
        ("SORT_KEY", "created_at", []),
        ("AUTH_MODE", "client_credentials", []),
        ("AUTH_DOMAIN", "login.example.com", []),
        ("PROMPT", "Basic arithmetic. Teach Basic 2-digit-sums next.", []),
        ("PAYEE", ADDRESS, []),
        ("DB_PASSWORD", "/made-up!1", ["/made-up!1"]),
        ("VAULT_SECRET_ID", UUID, [UUID]),
    ],
)
def test_which_variables_are_credentials(name, value, parts):
    found = credentials_among({name: value})
    assert [part for credential in found.values() for part in credential.parts.values()] == parts
    for credential in found.values():
        dummy = credentials_among({name: credential.dummy}, certain=[name])[name]
        assert dummy.parts.keys() == credential.parts.keys()
        assert not any(part in credential.dummy for part in parts)


@pytest.mark.parametrize(
    ("value", "secrets"),
    [
        ("host=db user=me password=made-up-1", ["made-up-1"]),
        ("Server=db;User Id=me;Password=made-up-1;", ["made-up-1"]),
        (f"AccountName=me;AccountKey={RANDOM}==", [f"{RANDOM}=="]),
        ("api-key=made-up-1,client_secret=made-up-2", ["made-up-1", "made-up-2"]),
        ('{"user": "me", "private_key": "made\\nup-1"}', ["made\nup-1"]),
        (f"-----BEGIN PRIVATE KEY-----\n{RANDOM}\n-----END PRIVATE KEY-----", [RANDOM]),
        ("Bearer made-up-1", ["made-up-1"]),
        ("me:made-up-1@tcp(db:3306)/x", ["made-up-1"]),
        ("postgres://me:made%40up-1@db/x", ["made@up-1", "made%40up-1"]),
        ("postgres://me:made#up/1@db/x", ["made#up/1"]),
        ("https://api.test?api_key=made-up-1", ["made-up-1"]),
        ("https://me:made-up-1@api.test/?api_key=made-up-2", ["made-up-1", "made-up-2"]),
    ],
)
def test_a_secret_inside_a_variable_is_stored_neither_with_the_rest_nor_alone(value, secrets):
    (credential,) = credentials_among({"SETTINGS": value}).values()
    vault, exact = vault_of(**parts_of({"SETTINGS": value})), orjson.dumps([value, *secrets])
    stored = vault.conceal(exact)
    assert not re.search(f"made|{RANDOM}", stored.decode() + credential.dummy)
    assert vault.reveal(stored) == exact

    replaying = Vault.for_replay({"SETTINGS": TypeAdapter(Dummy).validate_python(credential.dummy)}, {})
    assert orjson.loads(replaying.reveal(stored))[0] == credential.dummy
    assert replaying.matches(stored, replaying.conceal(replaying.reveal(stored)))


def test_variables_that_share_a_secret_share_its_dummy():
    env = {"GH_TOKEN": "made-up-1", "GITHUB_TOKEN": "made-up-1", "DATABASE_URL": "postgres://u:made-up-1@db/x"}
    dummies = {name: each.dummy for name, each in credentials_among(env).items()}
    recorded = vault_of(**parts_of(env)).conceal(b'"made-up-1"')
    replaying = Vault.for_replay(dummies, {})
    assert replaying.matches(recorded, replaying.conceal(orjson.dumps(dummies["GH_TOKEN"])))


def test_a_name_alone_makes_nothing_in_a_request_a_credential():
    for name, value in [("token", "ethereum"), ("token", f"0x{RANDOM}"), ("key", RANDOM), ("secret", "prod-database")]:
        assert not is_credential_field(name, value)
    for name, value in [("x-token-amount", "900"), ("x-invoice-key", "Invoice2024x"), ("x-page-token", RANDOM)]:
        assert not is_credential_header(name, value)
    assert is_credential_field("subscriptionKey", "made-up-1") and is_credential_field("key", f"AIza{RANDOM}")
    assert is_credential_header("X-PagerDuty-Token", "made-up-1") and is_credential_header("x-rapidapi-key", RANDOM)


def test_what_a_request_is_about_is_stored_and_so_is_shown_and_matched():
    url = "http://a.test/?secret=prod-db-2&authorization=auth_2024_001&credential=billing-prod"
    headers = {"x-token": "wrapped-ether", "x-sell-token": ADDRESS, "x-invoice-key": UUID, "cookie": "n=9; n=1"}
    assert (credentials.stored_url(URL(url)), credentials.stored_headers(headers)) == (url, headers)
    assert credentials.stored_url(URL(f"http://a.test/?secret={RANDOM}")).endswith("=[redacted]")


@pytest.mark.parametrize("value", ["Token token=made-up-1, v=1", "Token made-up-1 "])
def test_all_of_an_authorization_header_is_blanked(value):
    assert credentials.stored_headers({"Authorization": value}) == {"authorization": "Token [redacted]"}


def test_an_unknown_password_is_replaced_with_its_punctuation():
    finder, text = Finder({}), "Server=db;Password=made-up-1!x#y;Encrypt=true"
    finder.search(text, "a result")
    assert finder.rewriter().text(text) == "Server=db;Password=__redacted_FOUND_SECRET_1__;Encrypt=true"


@pytest.mark.parametrize(
    ("text", "is_secret"),
    [
        ("authorization = base64.decodebytes(header)", False),
        ("login(password=self._decode_base64(line))", False),
        ("access_token = settings.oauth2_token", False),
        ('ENV_API_KEY = "ACME_API_KEY"', False),
        ('GRANT_TYPE_REFRESH_TOKEN = "refresh_token"', False),
        ("password = made.up2024", True),
        ("Password=madeUp2024(x", True),
        ('password = "made_up_password"', True),
    ],
)
def test_a_name_in_source_code_is_not_taken_for_a_secret(text, is_secret):
    finder = Finder({})
    finder.search(text, "a file")
    assert bool(finder.findings) == is_secret


PIECES = st.sampled_from([SECRET, "__redacted_", "__redacted_~", "KEY__", "__redacted_KEY__", "_", "~", "\\", "n", "a"])
TEXTS = st.lists(PIECES | st.sampled_from([quote(SECRET), quote_plus(SECRET), json.dumps(SECRET)])).map("".join)
BINARY = TEXTS.map(lambda text: {"$bytes": base64.b64encode(b"\xff" + text.encode()).decode()})
VALUES = st.recursive(TEXTS | BINARY, lambda inner: st.lists(inner) | st.dictionaries(TEXTS, inner), max_leaves=4)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(VALUES, st.booleans())
def test_any_value_comes_back_exactly_and_is_stored_without_its_secret(value, is_ascii):
    vault = vault_of(KEY=SECRET)
    stored = vault.conceal(json.dumps(value, ensure_ascii=is_ascii).encode())
    assert orjson.loads(vault.reveal(stored)) == value
    assert Rewriter.blanking([SECRET]).json(stored) == stored and b"n3v" not in stored


def test_text_from_outside_cannot_pass_for_a_placeholder_however_it_is_spelt():
    vault = vault_of(KEY=SECRET)
    for forged in (b'"__redacted_KEY__"', b'"\\u005f_redacted_KEY__"'):
        assert orjson.loads(vault.reveal(vault.conceal(forged))) == "__redacted_KEY__"


def test_a_rotated_secret_is_filled_in_with_the_encoding_that_the_old_one_had():
    stored = vault_of(KEY="old+value/1").conceal(b'["old+value/1", "?k=old%2Bvalue%2F1"]')
    assert orjson.loads(vault_of(KEY="new+value/2").reveal(stored)) == ["new+value/2", "?k=new%2Bvalue%2F2"]


def test_a_replay_takes_the_agents_own_value_for_a_secret_once_and_never_another_secret():
    vault = Vault.for_replay({"ONE": "dummy-ONE-value", "TWO": "dummy-TWO-value"}, {})
    recorded = b'{"text": "use __redacted_ONE__ now", "n": 1}'
    assert not vault.matches(recorded, b'{"text": "use its-own-1 now", "n": 2}')
    assert not vault.matches(recorded, b'{"text": "use __redacted_TWO__ now", "n": 1}')
    assert vault.matches(recorded, b'{"text": "use its-own-1 now", "n": 1}')
    assert not vault.matches(recorded, b'{"text": "use another-2 now", "n": 1}')
    assert vault.reveal(b'"__redacted_ONE__"') == b'"its-own-1"'


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.sampled_from([b"abca", b"ab", b"c", b"a", b"x", b"abcabd", b"bd"])))
def test_a_stream_is_replaced_as_the_whole_text_is(pieces):
    replacer = Replacer({b"abca": b"1", b"abcabd": b"2"})
    stream = StreamReplacer(replacer)
    assert b"".join([*map(stream.feed, pieces), stream.finish()]) == replacer.replace(b"".join(pieces))


def test_a_secret_that_a_model_spells_out_is_moved_into_one_delta():
    secrets = Replacer({b"made-up-1": b""})
    spelt = [("text", "it is ma"), ("text", "de-"), ("text", "up-1."), ("text", " More ma")]
    whole = [("text", "it is made-up-1"), ("text", ""), ("text", "."), ("text", " More ma")]
    assert deltas.regroup(spelt, secrets, is_final=True) == whole
    assert deltas.regroup(spelt, secrets, is_final=False) == whole[:3]
    assert deltas.regroup(spelt[:2], secrets, is_final=False) == []


def test_a_request_matches_its_record_whatever_its_credentials_but_not_with_another_header():
    def same(recorded, issued, **options):
        stored = credentials.stored_headers(issued)
        return credentials.same_headers(recorded, stored, **({"omits_credentials": False} | options))

    recorded = credentials.stored_headers({"Authorization": "Bearer made-up-1", "X-Token-Amount": "900"})
    assert recorded == {"authorization": "Bearer [redacted]", "x-token-amount": "900"}
    assert same(recorded, {"x-token-amount": "900"}) and same(recorded, {"x-token-amount": "900", "authorization": "x"})
    assert not same(recorded, {"x-token-amount": "901"}) and not same({}, {"x-auth": "bob"})
    assert not same({"cookie": "lang=en"}, {"cookie": "lang=fr"}) and same({"cookie": "lang=en"}, {})
    assert same({}, {"x-auth": "bob"}, omits_credentials=True)
    assert credentials.same_url("http://a.test/?token=[redacted]&n=1", "http://a.test/?token=ethereum&n=1")
    assert not credentials.same_url("http://a.test/?token=[redacted]&n=1", "http://a.test/?token=ethereum&n=2")
