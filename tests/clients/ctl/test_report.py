"""The file that `chidorictl report` writes. tests/console reads it in a browser."""

import base64
import json
import re

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from chidori_client import chidori
from chidori_common.redaction.finder import Finder
from chidorictl.page.texts import Texts, longest_kept


def contents_of(attached):
    page = (attached.box.project / attached.box.json("report", attached.id)["path"]).read_text()
    return re.search(r'id="contents">(.*)</script>', page)[1]


def test_where_the_page_goes(attached):
    async def main(input):
        return None

    attached.run(main)
    box = attached.box
    written = box.json("report", attached.id)
    assert written["path"] == f"{attached.id}.html" and written["run_id"] == attached.id
    assert (box.project / written["path"]).stat().st_size == written["bytes"]
    assert "cannot write nowhere/run.html" in box.error("report", attached.id, "-o", "nowhere/run.html")
    assert "no-such-run" in box.error("report", "no-such-run", "-o", "absent.html")
    assert not (box.project / "absent.html").exists()


def test_a_page_holds_a_message_once_however_often_it_is_sent_and_holds_it_whole(attached):
    first = "".join(f"{n:x} " for n in range(60_000))

    async def main(input):
        history = []
        for question in (first, *map(str, range(10))):
            history.append({"role": "user", "content": question})
            await chidori.respond(history, model="echo")
            history.append({"role": "assistant", "content": question})

    attached.run(main)
    contents = contents_of(attached)
    assert contents.count(first) == 1 and len(contents) < 1.2 * len(first)


def test_only_the_longest_texts_are_cut_and_only_when_the_page_is_full():
    assert longest_kept([10, 1000, 9000], room=20_000) == 9000
    assert longest_kept([1000, 9000, 50_000], room=11_000) == 5000


def test_no_part_of_a_secret_is_left_in_a_cut_text_or_in_binary_data(monkeypatch):
    secret = "planted-Zq8Xw3Lm7Rt2Vb9Nc4"
    binary = json.dumps({"$bytes": base64.b64encode(f"\0{secret} and more bytes".encode()).decode()})
    monkeypatch.setattr(Texts, "PAGE_CHARACTERS", 100)
    texts = Texts(Finder({"SERVICE_KEY": secret}))
    page = texts.page(texts.packed({"long": "x" * 490 + secret + "y" * 100, "binary": binary, "label": secret[:12]}))
    assert "planted" not in json.dumps(page) and "more characters are left out" in page["texts"][0]
    assert b"__redacted_SERVICE_KEY__" in base64.b64decode(json.loads(page["texts"][1])["$bytes"])


def test_no_line_of_a_private_key_is_left_in_a_diff_or_in_an_excerpt_of_source(shared_box):
    how = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    in_file, in_source = (rsa.generate_private_key(65537, 2048).private_bytes(*how).decode() for _ in range(2))
    shared_box.write("notes.txt", in_file)
    shared_box.agent(f'KEY = """{in_source}"""\nasync def main(input): await chidori.exec("echo more >> notes.txt")')
    run_id = shared_box.json("run", "agent.py", "--trusted")["run_id"]
    page = (shared_box.project / shared_box.json("report", run_id)["path"]).read_text()
    assert "+more" in page and "async def main" in page
    assert [line for line in (in_file + in_source).splitlines() if len(line) == 64 and line in page] == []
