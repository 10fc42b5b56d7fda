"""Sign-in links and the console's sessions."""

import httpx
import pytest

from support import api
from support.api import body_of, refusal
from support.box import kill
from support.live_files import files_with


def sign_in(browser, **credential):
    response = browser.post("/v1/session", json=credential)
    browser.headers["Chidori-Session"] = body_of(response, 201)["proof"]
    return response


def code_of(link):
    return link.strip().partition("/sign-in#code=")[2]


def test_the_api_is_off_until_asked_for_and_a_session_outlasts_a_kill(box):
    assert box.json("daemon", "start")["http_url"] is None
    reader = api.new_token(box, "rae", "reader")
    assert "the HTTP API is off" in box.error("ui", "--print", env={"CHIDORI_TOKEN": reader})
    link = box.ctl("ui", "--print").stdout
    url = box.json("daemon", "status")["http_url"]
    assert url.startswith("http://127.0.0.1:") and link.startswith(url)
    with httpx.Client(base_url=url, trust_env=False) as browser:
        sign_in(browser, code=code_of(link))
        kill(box.daemon.pid)
        assert box.json("daemon", "start")["http_url"] == url
        assert body_of(browser.get("/v1/session"))["role"] == "operator"
        kept = [browser.headers["Chidori-Session"], *browser.cookies.values(), code_of(link)]
        assert not any(files_with(secret, box.home) for secret in kept)
        body_of(browser.delete("/v1/session"))
    assert box.json("daemon", "restart")["http_url"] is None


def test_a_link_works_once_and_its_cookie_is_closed_to_scripts_and_other_sites(shared_box):
    code = code_of(api.sign_in_link(shared_box))
    with api.client(shared_box, "") as browser:
        attributes = sign_in(browser, code=code).headers["set-cookie"].split("; ")
        assert {"HttpOnly", "SameSite=Strict"} <= set(attributes)
        assert refusal(browser.post("/v1/session", json={"code": code})) == (401, "unauthenticated")


def test_neither_the_cookie_nor_the_proof_is_enough_alone(shared_box):
    with api.client(shared_box, "") as browser:
        sign_in(browser, token=shared_box.token)
        body_of(browser.get("/v1/runs"))
        assert refusal(browser.get("/v1/runs", headers={"Chidori-Session": "guess"})) == (401, "unauthenticated")
        browser.cookies.clear()
        assert refusal(browser.get("/v1/runs")) == (401, "unauthenticated")


@pytest.mark.parametrize("how", ["sign out", "revoke"])
def test_a_session_has_the_role_of_its_token_and_can_be_ended(shared_box, how):
    name = how.replace(" ", "-")
    token = api.new_token(shared_box, name, "approver")
    with api.client(shared_box, "") as browser:
        identity = sign_in(browser, code=code_of(api.sign_in_link(shared_box, token))).json()
        assert (identity["name"], identity["role"]) == (name, "approver")
        assert "approve" in identity["operations"] and "cancel" not in identity["operations"]
        assert refusal(browser.post("/v1/runs/r/cancel")) == (403, "forbidden")
        cookies = httpx.Cookies(browser.cookies)
        if how == "revoke":
            shared_box.ctl("token", "revoke", name)
            api.new_token(shared_box, name, "operator")
        else:
            body_of(browser.delete("/v1/session"))
        browser.cookies = cookies
        assert refusal(browser.get("/v1/runs")) == (401, "unauthenticated")


def test_the_browser_gets_a_private_file_and_not_the_link(shared_box):
    opener = shared_box.write("opener", '#!/bin/sh\necho "$@" > opened\n')
    opener.chmod(0o755)
    link = shared_box.ctl("ui", env={"BROWSER": str(opener)}).stdout.strip()
    page = shared_box.home / "sign-in.html"
    assert (shared_box.project / "opened").read_text().strip() == page.as_uri()
    assert link in page.read_text() and page.stat().st_mode & 0o777 == 0o600
