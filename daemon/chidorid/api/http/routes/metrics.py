"""Metrics for Prometheus."""

from dataclasses import dataclass

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import Metric

from chidorid.api.http.routing import route
from chidorid.operations.access import Principal
from chidorid.operations.metrics import MetricOperations


@dataclass(frozen=True, slots=True)
class _Collected:
    """A collector, as the encoder wants one."""

    metrics: list[Metric]

    def collect(self) -> list[Metric]:
        return self.metrics


class MetricRoutes:
    def __init__(self, metrics: MetricOperations) -> None:
        self._metrics = metrics

    @route("GET", "/metrics", MetricOperations.scrape, media_type="text/plain")
    async def get_metrics(self, caller: Principal) -> web.Response:
        """Return the metrics in Prometheus's text format."""
        text = generate_latest(_Collected(await self._metrics.scrape(caller)))
        return web.Response(body=text, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})
