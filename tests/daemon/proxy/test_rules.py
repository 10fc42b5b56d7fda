"""The proxy's rules that need no daemon."""

import gzip

import pytest
import zstandard

from chidori_journal.errors import Invalid
from chidorid.effects.http_args import HttpArgs
from chidorid.policy import parsing
from chidorid.web import addresses, encodings, varying


def test_only_headers_that_say_nothing_about_what_is_wanted_are_left_out():
    noise = ("x-amz-date", "x-amzn-trace-id", "x-b3-spanid", "x-ms-client-request-id", "x-hub-signature")
    meant = ("x-tenant-id", "x-start-date", "range", "if-match", "x-transaction-id", "accept")
    assert tuple(varying.left_out(dict.fromkeys((*noise, *meant), "1"), b"")[0]) == meant


def test_a_post_is_safe_only_if_it_is_a_fetch_of_git():
    def is_safe(service, **more):
        headers = {"content-type": f"application/x-git-{service}-pack-request"}
        return HttpArgs(method="POST", url=f"https://a.example/r/git-{service}-pack", headers=headers, **more).is_safe

    assert is_safe("upload", proxied=True)
    assert not is_safe("receive", proxied=True) and not is_safe("upload")


@pytest.mark.parametrize(("encoding", "compress"), [("gzip", gzip.compress), ("zstd", zstandard.compress)])
def test_a_body_is_decoded_only_if_it_is_whole_and_within_the_limit(encoding, compress):
    packed = compress(bytes(1000))
    assert encodings.decoded(packed, encoding, 1000) == bytes(1000)
    assert encodings.decoded(packed, encoding, 999) is None
    assert encodings.decoded(packed[:-3], encoding, 1000) is None
    assert encodings.decoded(b"not compressed", encoding, 1000) is None


@pytest.mark.parametrize("text", ["db", "db:0", "db:70000", "https://db:1", "::1:5432", "a b:1", ":1"])
def test_connect_takes_only_a_host_and_a_port(text):
    with pytest.raises(ValueError, match="HOST:PORT"):
        addresses.split_port(text)


@pytest.mark.parametrize(
    ("rule", "problem"),
    [
        ('target = "http"\ndecision = "ask"\nrecord = false', "only with the decision allow"),
        ('target = "http"\ndecision = "allow"\nrecord = "no"', "true or false"),
        ('target = "exec"\ndecision = "allow"\nrecord = false', "only with the target http"),
    ],
)
def test_a_misplaced_record_key_is_refused_with_its_line(rule, problem):
    with pytest.raises(Invalid, match=f"p.toml:4: .*{problem}"):
        parsing.parse("p.toml", f"[[rule]]\n{rule}")
