"""Sending the probes to a server."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import httpx

from vllm_series.checks.replies import probes, replies
from vllm_series.checks.replies.probes import Json, ProbeRequest, Schema
from vllm_series.checks.replies.replies import Flat
from vllm_series.serving import http_client, sse
from vllm_series.serving.server import Server, ServerError
from vllm_series.system import process

# A reply takes seconds. This only ends the wait for one that never comes.
_TIMEOUT_SECONDS = 180
# What an error message may say of the server's own files and memory.
_OF_THE_SERVER = re.compile(r'File "[^"]*", line \d+|\b0x[0-9a-f]{8,}')


def _parsed(text: str) -> Any:
    with suppress(ValueError):
        return json.loads(text)
    return text


def _tidied(reply: Flat) -> Flat:
    return {k: _OF_THE_SERVER.sub("...", v) if isinstance(v, str) else v for k, v in reply.items()}


class ProbeClient:
    def __init__(self, server: Server, at_once: int) -> None:
        self.server = server
        self._at_once = at_once
        self._is_stuck = False
        self._controls: dict[str, Flat] = {}
        self._http = http_client.shared(_TIMEOUT_SECONDS, server.url)

    def schema(self, *, pooling: bool) -> Schema:
        document = _parsed(self._http.get("/openapi.json").text)
        return Schema(document if isinstance(document, dict) else {}, pooling=pooling)

    def questions(self, schema: Schema, end: int) -> list[ProbeRequest]:
        @cache
        def tokenize(text: str) -> list[int]:
            body = {"model": self.server.model, "prompt": text, "add_special_tokens": False}
            return list(self._http.post("/tokenize", json=body).json()["tokens"])

        return probes.questions(schema, tokenize, end)

    def _send(self, question: ProbeRequest, body: Json) -> Flat:
        if self._is_stuck:
            return {replies.STATUS: "not asked, as an earlier request got no reply"}
        try:
            response = self._http.post(probes.load().routes[question.route].path, json=body)
        except httpx.HTTPError as error:
            self._is_stuck |= isinstance(error, httpx.TimeoutException)
            return {replies.STATUS: f"no whole reply ({type(error).__name__})"}
        content = _parsed(response.text)
        if "event-stream" in response.headers.get("content-type", ""):
            payloads = sse.payloads([response.content])
            content = replies.of_stream(_parsed(one.decode(errors="replace")) for one in payloads)
        flat = replies.flatten(response.status_code, content, with_cache=bool(question.before))
        return _tidied(flat)

    def _answer(self, question: ProbeRequest) -> Flat:
        if question.before:
            self._send(question, question.before)
        reply = self._send(question, question.body)
        streaming = probes.load().routes[question.route].streaming
        if streaming and probes.load().probes[question.probe].stream:
            streamed = self._send(question, question.body | streaming)
            reply |= {replies.STREAMED + place: value for place, value in streamed.items()}
        return reply

    def answers(self, questions: Sequence[ProbeRequest]) -> dict[str, Flat]:
        alone = [one for one in questions if probes.load().probes[one.probe].alone]
        batch = [one for one in questions if one not in alone]
        found = [
            *process.in_parallel(self._answer, batch, self._at_once),
            *map(self._answer, alone),
        ]
        self.server.require_alive()
        return {one.name: reply for one, reply in zip([*batch, *alone], found, strict=True)}

    def controls(self, questions: Sequence[ProbeRequest]) -> dict[str, Flat]:
        """Ask each question without the fields that it tests. Many are then the same request."""
        keys = {one.name: repr((one.route, one.control)) for one in questions}
        new = {keys[one.name]: one for one in questions if keys[one.name] not in self._controls}
        found = process.in_parallel(
            lambda one: self._send(one, one.control), new.values(), self._at_once
        )
        self.server.require_alive()
        self._controls |= zip(new, found, strict=True)
        return {name: self._controls[key] for name, key in keys.items()}

    def if_it_survives(
        self, questions: Sequence[ProbeRequest]
    ) -> tuple[dict[str, Flat], dict[str, Flat]] | None:
        """Return the replies to the questions and to their controls, or None if the engine died."""
        with suppress(ServerError):
            found = self.answers(questions), self.controls(questions)
            # A server whose engine has died takes a moment to exit.
            if self.server.healthy(_TIMEOUT_SECONDS):
                return found
        return None
