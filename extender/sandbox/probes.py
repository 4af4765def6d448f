"""Reading the health and the metrics of a child process."""

import ssl
from collections.abc import Mapping

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from extender.sandbox.api import UNREACHABLE


async def fetch(
    url: str, context: ssl.SSLContext | None = None, headers: Mapping[str, str] | None = None
) -> str:
    async with (
        aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=10)) as session,
        session.get(url, ssl=context or True, headers=headers, raise_for_status=True) as response,
    ):
        return await response.text()


async def answers(
    url: str, context: ssl.SSLContext | None = None, headers: Mapping[str, str] | None = None
) -> bool:
    try:
        await fetch(url, context, headers)
    except UNREACHABLE:
        return False
    return True


class Metrics:
    """One scrape."""

    def __init__(self, text: str) -> None:
        families = text_string_to_metric_families(text)
        self.samples = [sample for family in families for sample in family.samples]

    def __contains__(self, name: str) -> bool:
        return any(sample.name == name for sample in self.samples)

    def value(self, name: str, /, **labels: str) -> float:
        """The sum of the samples that have these labels, and 0 if there is none."""
        return sum(
            sample.value
            for sample in self.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        )
