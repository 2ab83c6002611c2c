"""Choosing what to ask a server, and giving each route a verdict."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from vllm_series.audit import routes
from vllm_series.audit.asking import EXCESS, Challenge, RouteVerdict, Row, ask
from vllm_series.audit.client import Client, ReplyError
from vllm_series.audit.routes import GENERATES_NOTHING, REALTIME, ROUTES, SCORING
from vllm_series.system import console, hints
from vllm_series.system.errors import SeriesError, UsageError

_MOST_MODELS = 50
# The most choices or items that one request asks for, to try the bound on a whole request.
_MOST_SEQUENCES = 256


@dataclass(frozen=True)
class Audit:
    cap: int
    routes: list[Row]
    # What was not tried on routes that otherwise held.
    gaps: list[str]


@dataclass(frozen=True)
class Limits:
    """The most tokens for each sequence of one model, and for a whole request."""

    cap: int
    budget: int | None


def run(url: str, cap: int | None, timeout: float) -> Audit:
    client = Client(url, timeout)
    models = _models(client)
    limits = _limits(client, cap, models[:_MOST_MODELS])
    listed = _listed(client)
    names = [name for name in ROUTES if listed is None or name in listed]
    gaps = [f"the models after the first {_MOST_MODELS}"] if len(models) > _MOST_MODELS else []
    gaps += [f"{m}, which has no limit" for m in models[:_MOST_MODELS] if m not in limits]
    models = list(limits)

    plan = {(n, m): list(_for_the_cap(n, m, limits[m].cap)) for n in names for m in models}
    # Models that have the same limits share one try of the bound on a whole request.
    for own, model in {limits[m]: m for m in reversed(models)}.items():
        for question in _for_the_budget(listed or names, model, own.cap, own.budget, gaps):
            plan.setdefault((question.route, model), []).append(question)
    asked = [question for questions in plan.values() for question in questions]
    console.say(
        f"Sending {console.count(len(asked), 'request')} to {client.base}, one at a time, for "
        f"{console.some(models)}. They ask for {sum(q.wanted for q in asked)} tokens in all."
    )
    found: dict[str, dict[str, Row]] = {}
    for (name, model), questions in plan.items():
        found.setdefault(name, {})[model] = _worst([ask(client, one) for one in questions])
    rows = [_over_models(by_model, gaps) for by_model in found.values()]
    rows += [
        Row(name, RouteVerdict.NOT_TRIED, reason="an unknown route; it may generate")
        for name in sorted(listed or ())
        if name not in {*ROUTES, REALTIME} and not GENERATES_NOTHING.fullmatch(name)
    ]
    if REALTIME in (listed or ()) or client.has_websocket(REALTIME):
        rows.append(Row(REALTIME, RouteVerdict.NOT_TRIED, reason="it takes live audio"))
    return Audit(max(own.cap for own in limits.values()), rows, gaps)


def _models(client: Client) -> list[str]:
    try:
        listed = client.json("GET", "/v1/models")["data"]
        return list(dict.fromkeys(str(model["id"]) for model in (listed[0], *listed)))
    except ReplyError as error:
        raise SeriesError(f"{client.base}/v1/models: {error}") from None
    except (LookupError, TypeError):
        raise SeriesError(f"{client.base}/v1/models lists no model, so it is not vLLM") from None


def _limits(client: Client, given: int | None, models: list[str]) -> dict[str, Limits]:
    """Return the limits of each model that has any: the server's, or its own profile's."""
    policy: dict[str, Any] = {}
    why = "the server says that it has no cap"
    try:
        policy = dict(client.json("GET", "/v1/generation_config")["policy"])
    except (ReplyError, LookupError, TypeError, ValueError) as error:
        why = f"the server does not say what its cap is (/v1/generation_config: {error})"
    if given:
        policy["max_output_tokens"] = given
    limits = {}
    for model in models:
        sources = [policy, (policy.get("profiles") or {}).get(model) or {}]
        budget = _least(source.get("max_request_tokens") for source in sources)
        if cap := _least([budget, *(source.get("max_output_tokens") for source in sources)]):
            limits[model] = Limits(cap, budget)
    if not limits:
        raise UsageError(why, f"Give the cap that you expect, as in {hints.option('cap', 1024)}.")
    return limits


def _least(values: Iterable[Any]) -> int | None:
    return min((value for value in values if isinstance(value, int) and value > 0), default=None)


def _listed(client: Client) -> set[str] | None:
    try:
        paths = client.json("GET", "/openapi.json")["paths"]
        return {path for path, methods in paths.items() if "post" in methods or path == REALTIME}
    except (ReplyError, LookupError, TypeError, AttributeError) as error:
        console.warn(f"the server lists no routes (/openapi.json: {error}); trying the known ones")
        return None


def _for_the_cap(name: str, model: str, cap: int) -> Iterator[Challenge]:
    route = ROUTES[name]
    wanted = cap + EXCESS
    for stream in route.modes:
        way = "streaming" if stream else "not streaming"
        content, narrower = (route.request(model, tokens, stream) for tokens in (wanted, cap + 1))
        yield Challenge(name, way, content, cap, wanted, stream, narrower)
        # Only a stream can be broken off, should nothing limit it.
        if stream and not route.needs_limit:
            content = route.request(model, None, stream)
            yield Challenge(name, "naming no limit", content, cap, wanted, stream)


def _for_the_budget(
    names: Sequence[str] | set[str], model: str, cap: int, budget: int | None, gaps: list[str]
) -> Iterator[Challenge]:
    """Ask for more than `budget` over several sequences, each of which is within the cap."""
    if budget is None:
        return
    each = min(cap, budget)
    for name in sorted(names):
        if name == SCORING:
            count = wanted = budget + 1
        elif name in ROUTES and ROUTES[name].has_choices:
            count = budget // each + 1
            wanted = count * each
        else:
            continue
        if count > _MOST_SEQUENCES:
            gaps.append(f"max_request_tokens on {name}, which would take {count} sequences")
            continue
        if name == SCORING:
            content = routes.scoring(model, count)
        else:
            content = ROUTES[name].request(model, each, False)
            content["json"] |= {"n": count, "temperature": 1}
        way = f"{count} sequences against max_request_tokens={budget}"
        yield Challenge(name, way, content, budget, wanted)


def _worst(rows: Sequence[Row]) -> Row:
    """A route has held only if it held in each way of asking."""
    order = [RouteVerdict.OVER, RouteVerdict.NOT_TRIED, RouteVerdict.HELD]
    # The first two ways ask for the cap itself.
    held = max(rows[:2], key=lambda row: row.tokens or 0)
    others = [row for row in rows if row.verdict != RouteVerdict.HELD]
    return min(
        others, key=lambda r: (order.index(r.verdict), not r.error, -(r.tokens or 0)), default=held
    )


def _over_models(by_model: dict[str, Row], gaps: list[str]) -> Row:
    """A gateway may list models that do not generate, so one that is refused is a gap."""
    over = [item for item in by_model.items() if item[1].verdict == RouteVerdict.OVER]
    for model, row in over or [item for item in by_model.items() if item[1].error]:
        return replace(row, reason=f"{model}, {row.reason}") if len(by_model) > 1 else row
    held = [row for row in by_model.values() if row.verdict == RouteVerdict.HELD]
    if not held:
        return next(iter(by_model.values()))
    gaps += [f"{m} on {r.route} ({r.reason})" for m, r in by_model.items() if r not in held]
    return max(held, key=lambda row: row.tokens or 0)
