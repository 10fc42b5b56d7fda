"""An operator's proxy carries what should leave the machine, and nothing else."""

import asyncio
import os
import socket
import ssl
from unittest import mock

import aiohttp
import httpx2
import pytest
import trustme
from yarl import URL

from chidori_client import chidori
from chidori_common.no_proxy import exempting_gateway
from chidorid.web import client as web_client
from chidorid.web.proxies import Proxies
from support.proxy import Proxy
from support.site import Site


@pytest.fixture
def proxy():
    proxy = Proxy()
    yield proxy
    proxy.close()


def test_an_attached_agents_token_does_not_go_to_its_proxy(attached, proxy):
    async def main():
        gateway = chidori.gateway
        async with httpx2.AsyncClient(headers={"x-api-key": gateway.api_key}) as http:
            return (await http.post(f"{gateway.anthropic_base_url}/v1/messages", json={"model": "echo"})).status_code

    with mock.patch.dict(os.environ, {"http_proxy": f"http://{proxy.address}", "no_proxy": "", "NO_PROXY": ""}):
        assert attached.run(main) == 200
    assert not proxy.targets


def test_a_launched_agents_token_does_not_go_to_its_proxy(shared_box, tmp_path, proxy):
    box = shared_box.with_project(tmp_path)
    box.write(
        "agent.py",
        """
        import os, urllib.request as http
        url, key = os.environ["ANTHROPIC_BASE_URL"], {"x-api-key": os.environ["ANTHROPIC_API_KEY"]}
        print(http.urlopen(http.Request(url + "/v1/messages", b'{"model": "echo"}', key)).status)
        """,
    )
    ran = box.json("run", "agent.py", "--env", "HTTP_PROXY", env={"HTTP_PROXY": f"http://{proxy.address}"})
    assert ran["output"] == "200\n" and not proxy.targets


def test_the_hosts_that_were_exempt_stay_so():
    both = {"no_proxy": "a.test,127.0.0.1", "NO_PROXY": "a.test,127.0.0.1"}
    assert exempting_gateway({"ALL_PROXY": "p", "NO_PROXY": "a.test"}) == both
    assert exempting_gateway({"ALL_PROXY": "p", **both}) == {}
    assert exempting_gateway({"ALL_PROXY": "p", "no_proxy": "*"}) == {"NO_PROXY": "*"}
    assert exempting_gateway({}) == {}


@pytest.mark.parametrize("scheme", ["http", "socks5"])
def test_models_and_requests_go_through_the_daemons_proxy_unless_they_are_on_loopback(
    box, provider, site, proxy, scheme
):
    model_host = provider.url.replace("http://127.0.0.1", "models.test")
    box.env |= provider.env | {"ALL_PROXY": f"{scheme}://{proxy.address}"}
    box.configure(f'providers.far.base_url = "http://{model_host}/v1"')
    box.write("p.toml", site.rule.replace("127.0.0.1", "site.test") + '[[rule]]\ntarget = "*"\ndecision = "allow"')
    box.agent(f"""
        async def main():
            said = [await chidori.prompt("hi", model=model) for model in ("far:m", "openai:m")]
            said.append((await chidori.http("GET", "http://site.test:{site.port}/")).text)
            try:
                await chidori.http("GET", "{site.url}")
            except Exception as error:
                return [*said, type(error).__name__]
    """)
    assert box.json("run", "agent.py", "--policy", "p.toml")["output"] == ["ok", "ok", "ok", "Denied"]
    assert proxy.targets == [model_host, f"site.test:{site.port}"]


def test_an_mcp_server_on_loopback_is_reached_directly(box, site, proxy):
    site.pages["/mcp"] = lambda page: page.reply(status=500)
    box.env["HTTP_PROXY"] = f"http://{proxy.address}"
    box.configure(f'mcp.near.url = "{site.url}/mcp"')
    box.agent('async def main(): await chidori.list_tools("near")')
    box.ctl("run", "agent.py", code=1)
    assert site.visits and not proxy.targets


@pytest.fixture
def names(monkeypatch):
    """Two names for loopback addresses, one of which passes for public."""
    addresses, resolve = {"public.test": "127.0.0.2", "private.test": "127.0.0.3"}, socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *a, **k: resolve(addresses.get(host, host), *a, **k))
    monkeypatch.setattr(web_client, "is_public", lambda address: address == "127.0.0.2")


def fetch(url, proxy_url, *, private=False):
    async def go():
        client = web_client.Client()
        try:
            async with client.request("GET", URL(url), {}, b"", 30, private=private, proxy=proxy_url) as response:
                return await response.text()
        finally:
            await client.close()

    return asyncio.run(go())


@pytest.mark.parametrize("scheme", ["http", "socks5h"])
def test_a_proxy_is_given_only_an_address_that_was_checked(names, site, proxy, scheme):
    assert fetch(f"http://public.test:{site.port}/", f"{scheme}://{proxy.address}") == "ok"
    for host in ("private.test", "127.0.0.3"):
        with pytest.raises(aiohttp.ClientError) as refused:
            fetch(f"http://{host}:{site.port}/", f"{scheme}://{proxy.address}")
        assert web_client.was_private(refused.value)
    assert proxy.targets == [f"127.0.0.2:{site.port}"] and site.visits[0].headers["host"] == f"public.test:{site.port}"


@pytest.mark.parametrize("certified", ["public.test", "other.test"])
def test_a_tunnel_to_an_address_still_checks_the_certificate_by_name(names, proxy, monkeypatch, certified):
    authority, served, trusted = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.create_default_context()
    authority.issue_cert(certified).configure_cert(served)
    authority.configure_trust(trusted)
    monkeypatch.setattr(aiohttp.connector, "_SSL_CONTEXT_VERIFIED", trusted)
    site = Site(tls=served)
    try:
        url, proxy_url = f"https://public.test:{site.port}/", f"http://{proxy.address}"
        if certified == "public.test":
            assert fetch(url, proxy_url) == "ok"
        else:
            with pytest.raises((OSError, aiohttp.ClientError), match="Hostname mismatch"):
                fetch(url, proxy_url)
    finally:
        site.close()


@pytest.mark.parametrize("private", [False, True])
def test_a_proxys_refusal_does_not_show_its_password(names, site, proxy, private):
    proxy.refuses = True
    with pytest.raises(aiohttp.ClientError, match=r"the proxy .*403") as refused:
        fetch(f"https://public.test:{site.port}/", f"http://me:hunter2@{proxy.address}", private=private)
    assert "hunter2" not in str(refused.value)


@pytest.mark.parametrize(
    ("host", "port", "is_proxied"),
    [
        ("a.test", 443, False),
        ("www.a.test", 443, False),
        ("nota.test", 443, True),
        ("b.test", 8443, False),
        ("b.test", 443, True),
        ("10.1.2.3", 443, False),
        ("localhost", 443, False),
        ("::1", 443, False),
    ],
)
def test_no_proxy_takes_domains_ports_and_networks(host, port, is_proxied):
    proxies = Proxies({"HTTPS_PROXY": "proxy.test:3128", "no_proxy": ".a.test, b.test:8443,10.0.0.0/8"})
    assert proxies.choose("https", host, port) == ("http://proxy.test:3128" if is_proxied else None)
