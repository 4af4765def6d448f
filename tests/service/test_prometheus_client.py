import asyncio

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from extender.clients.prometheus import PrometheusError, Sample, query


async def ask(handler, promql="up", timeout=10):
    app = web.Application()
    app.router.add_get("/prom/api/v1/query", handler)
    async with TestServer(app) as server, aiohttp.ClientSession() as session:
        return await query(session, str(server.make_url("/prom/")), promql, timeout=timeout)


def success(kind, result):
    return web.json_response({"status": "success", "data": {"resultType": kind, "result": result}})


async def test_keeps_finite_samples_and_sends_the_query_intact():
    promql = 'a{b=~"c&d+"} + 1'

    async def handler(request):
        labels = {"asked": request.query["query"]}
        values = ("0.5", "NaN", "+Inf", "-Inf")
        return success("vector", [{"metric": labels, "value": [1.5, value]} for value in values])

    assert await ask(handler, promql) == [Sample({"asked": promql}, 0.5)]


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        (
            web.json_response({"status": "error", "error": "parse\nerror"}, status=400),
            "parse error",
        ),
        (web.Response(status=502, text="<html>"), "HTTP 502"),
        (success("matrix", []), "matrix, not an instant vector"),
        (success("vector", [{"metric": {}, "value": [1, "many"]}]), "not a Prometheus query"),
    ],
)
async def test_a_bad_answer_names_its_cause(response, cause):
    async def handler(request):
        return response

    with pytest.raises(PrometheusError, match=cause):
        await ask(handler)


async def test_silence_times_out():
    async def handler(request):
        await asyncio.Event().wait()

    with pytest.raises(PrometheusError, match="no answer from Prometheus: timeout"):
        await ask(handler, timeout=0.05)
