"""The probes in probes.toml, and the requests that they make for one release."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from vllm_series.serving.server import MODEL_NAME
from vllm_series.system import formats
from vllm_series.system.formats import Strict

Json = dict[str, Any]

FILE = Path(__file__).with_name("probes.toml")


class ApiRoute(Strict, frozen=True):
    path: str
    base: Json
    # This route's own names for some fields.
    names: dict[str, str] = {}
    # The field under which it takes its sampling parameters, if they are not at the top.
    nested: str = ""
    # The fields that make it stream.
    streaming: Json = {}
    # Places in a whole reply, each with the place in a stream that must add up to it.
    adds_up: dict[str, str] = {}
    # Whether only a server of a pooling model answers it.
    pooling: bool = False


class ApiProbe(Strict, frozen=True):
    fields: Json
    given: Json = {}
    # Fields of the route's `base` to leave out.
    without: list[str] = []
    routes: list[str] = []
    prompt: str = "A B C D E F"
    # The prompt is repeated this often, after a beginning that no other request has.
    repeat: int = 0
    # If set, a request with these fields is sent first, to fill the prefix cache.
    before: Json | None = None
    # Whether it is also sent as a stream, and whether the server should refuse it.
    stream: bool = False
    error: bool = False
    # Whether it is kept out of the batch, since it would change the other replies.
    alone: bool = False


class Feature(Strict, frozen=True):
    feature: str
    args: list[str]


class ProbeFile(Strict, frozen=True):
    format: Literal[1]
    server_args: list[str]
    pooling_paths: list[str]
    pooling_args: list[list[str]]
    optional: list[Feature]
    volatile: list[str]
    steady: list[str]
    cached: list[str]
    pieces: list[str]
    routes: dict[str, ApiRoute]
    probes: dict[str, ApiProbe]
    excused: dict[str, list[str]]


@cache
def load() -> ProbeFile:
    return formats.load(FILE, ProbeFile, newest=1)


class ProbeRequest(Struct, frozen=True):
    """One probe on one route, ready to send."""

    route: str
    probe: str
    body: Json
    # The same request without the fields that the probe tests.
    control: Json
    before: Json | None = None

    @property
    def name(self) -> str:
        return f"{self.route}: {self.probe}"


class Schema:
    """The request fields of each route, as a server's /openapi.json gives them."""

    def __init__(self, document: Json, *, pooling: bool = False) -> None:
        self._document = document
        self.pooling = pooling

    def _properties(self, schema: Json) -> Json:
        if "$ref" in schema:
            schema = self._document["components"]["schemas"][schema["$ref"].rpartition("/")[2]]
        return dict(schema.get("properties", {}))

    def has(self, route: ApiRoute) -> bool:
        is_listed = "post" in self._document.get("paths", {}).get(route.path, {})
        return is_listed and route.pooling == self.pooling

    def top_fields(self, route: ApiRoute) -> Json:
        body = self._document["paths"][route.path]["post"].get("requestBody", {})
        return self._properties(
            body.get("content", {}).get("application/json", {}).get("schema", {})
        )

    def fields(self, route: ApiRoute) -> set[str]:
        top = self.top_fields(route)
        return {*top, *self._properties(top.get(route.nested, {}))} - {route.nested}


def _renamed(route: ApiRoute, fields: Mapping[str, Any]) -> Json:
    return {route.names.get(name, name): value for name, value in fields.items()}


def _placed(schema: Schema) -> Iterator[tuple[str, str]]:
    """Yield the names of each route, and of each probe that fits it."""
    for route_name, route in load().routes.items():
        if not schema.has(route):
            continue
        known = schema.fields(route)
        for name, probe in load().probes.items():
            fits = _renamed(route, probe.given | probe.fields).keys() <= known
            names_this_route = route_name in probe.routes
            is_for_all_routes = not probe.routes
            # A route with no schema gets only the probes that name it.
            if (names_this_route and (fits or not known)) or (is_for_all_routes and fits):
                yield route_name, name


def lacking(schema: Schema) -> list[str]:
    """Return the probes that fit none of a release's routes."""
    used = {name for _, name in _placed(schema)}
    pooling = {name for name, route in load().routes.items() if route.pooling}
    return [
        name
        for name, probe in load().probes.items()
        if name not in used and not (probe.routes and pooling.issuperset(probe.routes))
    ]


def unprobed(schema: Schema) -> list[str]:
    """Return each `route.field` of the schema that is neither probed nor excused."""
    data = load()
    excused = {name for names in data.excused.values() for name in names}
    tested: dict[str, Json] = {}
    for route_name, name in _placed(schema):
        route = data.routes[route_name]
        known = tested.setdefault(route_name, route.base | route.streaming)
        known |= data.probes[name].fields
    return [
        f"{name}.{field}"
        for name, known in tested.items()
        for field in sorted(
            schema.fields(data.routes[name]) - {*_renamed(data.routes[name], known)}
        )
        if excused.isdisjoint({field, f"{name}.{field}"})
    ]


def _filled(value: Any, prompt: str, tokenize: Callable[[str], list[int]], end: int) -> Any:
    """Put the prompt, and the model's own token ids, in place of the texts that start with $."""
    match value:
        case dict():
            pairs = (_filled(list(pair), prompt, tokenize, end) for pair in value.items())
            return {str(key): item for key, item in pairs}
        case list():
            return [_filled(item, prompt, tokenize, end) for item in value]
        case "$prompt":
            return prompt
        case "$prompt_ids":
            return tokenize(prompt)
        case "$end":
            return end
        case str() if value.startswith("$ids:"):
            return tokenize(value.removeprefix("$ids:"))
        case str() if value.startswith("$id:"):
            return tokenize(value.removeprefix("$id:"))[-1]
    return value


def questions(schema: Schema, tokenize: Callable[[str], list[int]], end: int) -> list[ProbeRequest]:
    """Return every probe for every route that it fits. `end` is the model's end token."""

    def make(number: int, route_name: str, name: str) -> ProbeRequest:
        route = load().routes[route_name]
        probe = load().probes[name]
        prompt = f"{number} {probe.prompt}" * probe.repeat or probe.prompt
        base = {key: value for key, value in route.base.items() if key not in probe.without}

        def request(fields: Json) -> Json:
            flat = _renamed(route, {"model": MODEL_NAME} | base | probe.given | fields)
            body: Json = _filled(flat, prompt, tokenize, end)
            if route.nested:
                inner = sorted(body.keys() - schema.top_fields(route).keys())
                body[route.nested] = {key: body.pop(key) for key in inner}
            return body

        before = None if probe.before is None else request(probe.before)
        return ProbeRequest(route_name, name, request(probe.fields), request({}), before)

    return [make(number, *place) for number, place in enumerate(_placed(schema))]
