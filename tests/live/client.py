"""A running server as its users see it: the OpenAI API, and the log."""

import ast
import re
import time
from functools import cached_property
from ipaddress import ip_address

import httpx
import psutil

from setups import LETTERS
from vllm_series import live
from vllm_series.live import MODEL_NAME

TIMEOUT_SECONDS = 120
APIS = ["chat", "completion"]
# Making a client takes longer than most requests. This one keeps no connection to an old server.
HTTP = httpx.Client(timeout=TIMEOUT_SECONDS, headers={"Connection": "close"})


def tokens(count):
    """A prompt of exactly this many tokens."""
    return [1000 + index % 50 for index in range(count)]


def usage(response):
    return response.usage.completion_tokens, response.choices[0].finish_reason


class Client:
    def __init__(self, server, model, timeout=TIMEOUT_SECONDS):
        self.server, self.model = server, model
        self.options = {"base_url": f"{server.url}/v1", "api_key": "none", "max_retries": 0}
        self.timeout = timeout

    @cached_property
    def openai(self):
        import openai  # It takes a second, which a test that only posts need not wait for.

        return openai.OpenAI(**self.options, timeout=self.timeout)

    @property
    def log(self):
        return live.read_log(self.server.log)

    def public_addresses(self):
        """Where any process of the server listens for TCP, other than on loopback."""
        # A warm start forks them elsewhere, so they are known by their working folder.
        folder = str(self.server.log.parent.resolve())
        processes = [p for p in psutil.process_iter(["cwd"]) if p.info["cwd"] == folder]
        sockets = [s for p in processes for s in p.net_connections()]
        addresses = {tuple(s.laddr) for s in sockets if s.status == psutil.CONN_LISTEN}
        assert len(addresses) > 1 and ("127.0.0.1", self.server.port) in addresses
        return [(ip, port) for ip, port in addresses if not ip_address(ip).is_loopback]

    def with_timeout(self, seconds):
        return Client(self.server, self.model, seconds)

    def get(self, path):
        return HTTP.get(self.server.url + path).raise_for_status()

    def metric(self, name, **labels):
        """The sum of a metric's samples, or of those that have the given labels."""
        lines = re.findall(rf"^{re.escape(name)}{{(.*)}} (\S+)$", self.get("/metrics").text, re.M)
        wanted = {f'{label}="{value}"' for label, value in labels.items()}
        samples = [value for found, value in lines if wanted <= set(found.split(","))]
        assert samples, f"/metrics has no {name}"
        return sum(map(float, samples))

    def post(self, path, **body):
        body = {"model": MODEL_NAME, **body}
        return HTTP.post(self.server.url + path, json=body)

    def ask(self, api, prompt="Tell me a long story.", *, stream=False, **fields):
        """`fields` go into the body as they are. By default only a limit ends the reply."""
        request = {"model": MODEL_NAME, "extra_body": {"ignore_eos": True, **fields}}
        if stream:
            request |= {"stream": True, "stream_options": {"include_usage": True}}
        if api == "chat":
            messages = [{"role": "user", "content": prompt}]
            return self.openai.chat.completions.create(messages=messages, **request)
        return self.openai.completions.create(prompt=prompt, **request)

    def streamed(self, api, *args, **fields):
        """As `usage`, for a streamed reply."""
        chunks = list(self.ask(api, *args, stream=True, **fields))
        return chunks[-1].usage.completion_tokens, chunks[-2].choices[0].finish_reason

    def stop_id(self):
        """The id at which the model stops reciting the alphabet; None if it runs on."""
        neutral = {"temperature": 0, "repetition_penalty": 1, "presence_penalty": 0}
        reply = self.ask(
            "completion", LETTERS, max_tokens=6, ignore_eos=False, frequency_penalty=0, **neutral
        )
        return reply.choices[0].stop_reason

    def logged_params(self, send):
        """The sampling parameters that the server logs for the request that `send` makes."""
        seen = len(self.log)
        send()
        deadline = time.monotonic() + 5
        while not (logged := re.search(r"SamplingParams\((.*)", self.log[seen:])):
            assert time.monotonic() < deadline, "the server logged no sampling parameters"
            time.sleep(0.05)
        numbers = re.findall(r"(\w+)=(-?[\d.]+)[,)]", logged[1])
        return {name: ast.literal_eval(value) for name, value in reversed(numbers)}

    def params(self, api, **fields):
        return self.logged_params(lambda: self.ask(api, **{"max_tokens": 1, **fields}))
