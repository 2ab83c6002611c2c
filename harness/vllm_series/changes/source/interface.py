"""Comparing all that a release offers: routes, fields, flags, variables and metrics."""

import ast
import re
from collections.abc import Sequence

from vllm_series.changes.change import Change, How, Kind
from vllm_series.changes.source import fields, flags, routes, setting
from vllm_series.changes.source.setting import Setting
from vllm_series.changes.source.tree import UNKNOWN, Tree, last_name

_VARIABLES = "vllm/envs.py"
_TRUTH = {"true": "1", "false": "0", "none": ""}


def variable_getters(tree: Tree) -> dict[str, ast.expr]:
    """Return the code that reads each of vLLM's environment variables."""
    for node in tree.module(_VARIABLES).body:
        match node:
            case ast.AnnAssign(ast.Name("environment_variables"), _, ast.Dict(keys, values)):
                pairs = zip(keys, values, strict=True)
                return {str(k.value): v for k, v in pairs if isinstance(k, ast.Constant)}
    return {}


def _variable(name: str, getter: ast.expr) -> Setting:
    for node in ast.walk(getter):
        match node:
            case ast.Call(function, [ast.Constant(first), ast.Constant(default), *_]) if (
                first == name and last_name(function) in ("getenv", "get", "env_with_choices")
            ):
                return Setting(_TRUTH.get(str(default).lower(), str(default)))
    return Setting(UNKNOWN)


def _variables(old: Tree, new: Tree) -> list[Change]:
    before, after = (
        {n: _variable(n, g) for n, g in variable_getters(t).items()} for t in (old, new)
    )
    found = setting.compare(Kind.VARIABLE, before, after)
    # One that is read in another file has only moved.
    pattern = r"""(environ(\.get\(|\[)|getenv\()\s*["']\K\w+(?=["'](?!\] = ))"""
    read = {How.ADDED: set(old.grep(pattern, "-oh")), How.REMOVED: set(new.grep(pattern, "-oh"))}
    return [one for one in found if one.name not in read.get(one.change, ())]


def _metrics(tree: Tree) -> dict[str, Setting]:
    """A counter is exported with `_total`, whether or not its source says so."""
    lines = tree.grep(r"""^[^#]*?["']\Kvllm:(?!:)[a-z0-9_:]*[a-z0-9](?=["'])""", "-o")
    found = (line.partition(".py:") for line in lines)
    names = (name for path, _, name in found if not re.search(r"bench|/reader$", path))
    return {name.removesuffix("_total"): Setting() for name in names}


def compare(old: Tree, new: Tree, args: Sequence[str] = ()) -> list[Change]:
    """`args` are the user's own arguments for the server."""
    old_routes, new_routes = routes.of(old), routes.of(new)
    old_flags, new_flags = flags.of(old), flags.of(new)
    new_flags = {
        name: old_flags[name] for name in flags.rewritten(new) & old_flags.keys()
    } | new_flags
    listed = (dict.fromkeys(one, Setting()) for one in (old_routes, new_routes))
    found = [
        *setting.compare(Kind.ROUTE, *listed),
        *fields.compare(old, new, old_routes, new_routes),
        *setting.compare(Kind.FLAG, old_flags, new_flags),
        *_variables(old, new),
        *setting.compare(Kind.METRIC, _metrics(old), _metrics(new)),
    ]
    flags.mark_yours(found, args, old_flags, new_flags)
    return found
