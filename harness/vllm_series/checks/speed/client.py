"""Timing one round of streamed requests. It shares the machine with the server, so it is light."""

import http.client
import json
import re
import statistics
import time
from contextlib import closing
from dataclasses import dataclass
from functools import partial

import httpx

from vllm_series.build.runtime import HOST
from vllm_series.checks.speed.measures import THROUGHPUT, TPOT, TTFT, Measure
from vllm_series.checks.speed.workloads import Body, Workload
from vllm_series.serving import sse
from vllm_series.serving.server import Server, ServerError
from vllm_series.system import process
from vllm_series.system.errors import SeriesError

_SECONDS_FOR_A_REPLY = 600


@dataclass(frozen=True)
class TimedRound:
    costs: dict[Measure, float]
    # How many tokens it generated. Times compare only if both servers did the same work.
    tokens: int
    seconds: float


@dataclass(frozen=True)
class _Stream:
    sent: float
    first: float
    last: float
    tokens: int


def _no_stream(running: Server, route: str, status: int, said: bytes) -> SeriesError:
    return SeriesError(
        f"{route} gave no whole stream, with status {status}: "
        + process.tail(said.decode(errors="replace")),
        f"The server's log is {running.log}",
    )


def _stream(running: Server, body: Body) -> _Stream:
    route = "/v1/chat/completions" if "messages" in body else "/v1/completions"
    options = {"model": running.model, "stream": True, "stream_options": {"include_usage": True}}
    data = json.dumps(body | options)
    connection = http.client.HTTPConnection(HOST, running.port, timeout=_SECONDS_FOR_A_REPLY)
    sent = time.perf_counter()
    try:
        with closing(connection):
            connection.request("POST", route, data, {"Content-Type": "application/json"})
            reply = connection.getresponse()
            if reply.status != http.HTTPStatus.OK:
                raise _no_stream(running, route, reply.status, reply.read())
            payloads = [(time.perf_counter(), payload) for payload in sse.payloads(reply)]
    except (OSError, http.client.HTTPException) as error:
        raise ServerError(f"the server did not answer ({error})", running.log) from None
    events = [(at, json.loads(payload)) for at, payload in payloads if payload != sse.DONE]
    times = [at for at, event in events if event.get("choices")]
    usage = [event["usage"] for _, event in events if event.get("usage")]
    if not (times and usage) or any("error" in event for _, event in events):
        raise _no_stream(running, route, reply.status, b"\n".join(one for _, one in payloads))
    return _Stream(sent, times[0], times[-1], usage[-1]["completion_tokens"])


def time_round(running: Server, workload: Workload, turn: int) -> TimedRound:
    streams = process.in_parallel(
        partial(_stream, running), workload.bodies(turn), workload.streams
    )
    seconds = max(stream.last for stream in streams) - min(stream.sent for stream in streams)
    tokens = sum(stream.tokens for stream in streams)
    costs = {
        TTFT: statistics.mean(1000 * (s.first - s.sent) for s in streams),
        TPOT: statistics.mean(1000 * (s.last - s.first) / max(s.tokens - 1, 1) for s in streams),
        THROUGHPUT: seconds / max(tokens, 1),
    }
    return TimedRound({m.of(workload.name): costs[m] for m in workload.measures}, tokens, seconds)


def kv_cache_tokens(running: Server) -> int:
    """Return the size of the KV cache, or 0 if the server's metrics do not give it."""
    metrics = httpx.get(f"{running.url}/metrics", trust_env=False, timeout=60).text
    info = re.search(r"(?m)^vllm:cache_config_info\{.*", metrics)
    labels = dict(re.findall(r'(\w+)="(\d+)"', info[0] if info else ""))
    return int(labels.get("num_gpu_blocks", 0)) * int(labels.get("block_size", 0))
