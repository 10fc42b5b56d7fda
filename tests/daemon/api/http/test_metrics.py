"""What Prometheus gets from `/metrics`."""

import asyncio

from prometheus_client.parser import text_string_to_metric_families

from chidori_client import Client, chidori
from support import api


def scrape(http):
    response = http.get("/metrics")
    assert response.headers["content-type"].startswith("text/plain; version=0.0.4")
    samples = [sample for family in text_string_to_metric_families(response.text) for sample in family.samples]
    found = {(sample.name.removeprefix("chidori_"), *sample.labels.values()): sample.value for sample in samples}
    assert len(found) == len(samples)
    return found


def test_a_scrape_has_the_counters_and_the_gauges_and_a_bounded_number_of_series(box, provider, tmp_path):
    box.env |= provider.env
    box.configure(f"""
        prices."openai:m" = {{ input = 2.0, output = 10.0 }}
        providers.openai.max_concurrent = 4
        mirror.url = "{(tmp_path / "mirror").as_uri()}"
    """)
    box.ctl("daemon", "start")

    async def main():
        await chidori.prompt("hi", model="openai:m")
        await asyncio.gather(*(chidori.prompt("hi", model=f'openai:odd"\\{number}') for number in range(102)))

    async def run():
        async with Client(box.daemon.address, box.token) as client:
            await client.run(main, id="r")

    with api.client(box, api.new_token(box, "prometheus", "reader")) as http:
        assert scrape(http)["runs_finished_total", "completed"] == 0
        asyncio.run(run())
        box.ctl("run", "--agent", "unserved", "--detach")
        for path in ("/v1/runs/r", "/v1/runs/one", "/v1/runs/two", "/v1/nothing"):
            http.get(path)
        found = scrape(http)
    priced = next(each for each in box.json("show", "r")["models"] if each["model"] == "openai:m")
    expected = {
        ("runs_finished_total", "completed"): 1,
        ("calls_total", "prompt", "completed"): 103,
        ("cost_total", "openai:m"): priced["cost_usd"],
        ("tokens_total", "openai:m", "input"): priced["token_usage"]["input_tokens"],
        ("unpriced_requests_total", "other"): 3,
        ("runs", "pending"): 1,
        ("runs_stored", "completed"): 1,
        ("inbox_runs",): 1,
        ("queue_depth", "workers"): 1,
        ("limit_in_flight", "providers.openai"): 0,
        ("store_writable",): 1,
        ("mirror_failing",): 0,
        ("http_requests_total", "GET", "/v1/runs/{run_id}", "404"): 2,
    }
    assert {key: found.get(key) for key in expected} == expected
    assert found["queue_oldest_wait_seconds", "workers"] > 0 and found["commit_duration_seconds_count",] > 2
    assert [key for key in found if key[0] == "cost_total"] == [("cost_total", "openai:m")]
    assert sum(key[0] == "unpriced_requests_total" for key in found) == 100
