"""Printing an audit. If the cap is not known to hold, that is then raised."""

from dataclasses import asdict

from vllm_series.audit.asking import RouteVerdict
from vllm_series.audit.run import Audit
from vllm_series.system import console, hints
from vllm_series.system.errors import SeriesError


def audit(found: Audit, *, as_json: bool, strict: bool) -> None:
    if as_json:
        rows = [
            {k: v for k, v in asdict(row).items() if v != "" and v is not False}
            for row in found.routes
        ]
        console.json_object({"format": 1, "cap": found.cap, "routes": rows, "gaps": found.gaps})
    else:
        console.table(
            ("Route", f"Cap of {found.cap}", "Tokens", ""),
            [
                (r.route, r.verdict, "-" if r.tokens is None else str(r.tokens), r.reason)
                for r in found.routes
            ],
        )
    if found.gaps:
        console.warn(f"not tried:{console.bullets(found.gaps)}")
    if over := [row.route for row in found.routes if row.verdict == RouteVerdict.OVER]:
        raise SeriesError(f"over the cap of {found.cap}, or a model's own limit: {', '.join(over)}")
    held = sum(row.verdict == RouteVerdict.HELD for row in found.routes)
    if not held:
        raise SeriesError("no route could be tried, so nothing is known about the cap")
    if erred := [row.route for row in found.routes if row.error]:
        raise SeriesError(
            f"erred or timed out, so the cap is not known to hold: {', '.join(erred)}"
        )
    if strict and (found.gaps or held < len(found.routes)):
        raise SeriesError(f"not all could be tried, which {hints.option('strict')} does not allow")
    console.say(f"The cap held on {held} of {console.count(len(found.routes), 'route')}.")
