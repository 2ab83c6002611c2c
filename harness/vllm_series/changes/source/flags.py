"""The flags of `vllm serve`, with their defaults."""

import ast
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

from vllm_series.changes.change import Change, How, Kind
from vllm_series.changes.source.setting import Setting
from vllm_series.changes.source.tree import Found, Tree, keyword, last_name

_FILES = ("vllm/engine/arg_utils.py", "vllm/entrypoints/cli/serve.py")
_FRONTEND_FILE = "/cli_args.py"
# Each field of such a class becomes a flag.
_FRONTEND_CLASS = "FrontendArgs"


def _of_member(tree: Tree, member: Found) -> Setting:
    assert isinstance(member.node, ast.AnnAssign)
    return Setting(tree.default_of(member), tree.choices(member.path, member.node.annotation))


def _setting(tree: Tree, path: str, call: ast.Call, configs: Mapping[str, Found]) -> Setting:
    """`configs` has the class behind each table of arguments, as in `**model_kwargs["dtype"]`."""
    found = Setting()
    given = {one.arg: one.value for one in call.keywords if one.arg}
    for node in (n for one in call.keywords if not one.arg for n in ast.walk(one.value)):
        match node:
            case ast.Subscript(ast.Name(table), ast.Constant(str(name))) if table in configs:
                if member := tree.members(configs[table]).get(name):
                    found = _of_member(tree, member)
            case ast.Dict(keys, values):
                pairs = zip(keys, values, strict=True)
                given |= {str(k.value): v for k, v in pairs if isinstance(k, ast.Constant)}
    action = tree.value(path, keyword(call, "action"))
    if "default" in given:
        found = replace(found, default=tree.value(path, given["default"]))
    elif action in ("store_true", "store_false"):
        found = replace(found, default=action == "store_false")
    if "choices" in given:
        listed = tree.value(path, given["choices"])
        known = isinstance(listed, list | tuple) and frozenset(
            str(v) for v in listed if v is not None
        )
        found = replace(found, choices=known or None)
    return found


def _in_file(tree: Tree, path: str) -> Iterator[tuple[str, Setting]]:
    nodes = list(ast.walk(tree.module(path)))
    configs = {}
    # The tables that the code changes before it uses them, each with the names that it changes.
    edited = set()
    for node in nodes:
        match node:
            case ast.Assign([ast.Name(table)], ast.Call(ast.Name("get_kwargs"), [ast.Name(name)])):
                if config := tree.find(path, name):
                    configs[table] = config
            case ast.Subscript(
                ast.Subscript(_, ast.Constant(str(name))), _, ast.Store() | ast.Del()
            ):
                edited.add(f"--{name.replace('_', '-')}")
    for node in nodes:
        flags: dict[str, Setting] = {}
        if isinstance(node, ast.ClassDef) and node.name == _FRONTEND_CLASS:
            for name, member in tree.members(Found(path, node)).items():
                flags[f"--{name.replace('_', '-')}"] = _of_member(tree, member)
        elif isinstance(node, ast.Call) and last_name(node.func) == "add_argument":
            names = [arg.value for arg in node.args if isinstance(arg, ast.Constant)]
            setting = _setting(tree, path, node, configs)
            flags = {
                n.replace("_", "-"): setting for n in names if isinstance(n, str) and n[:1] == "-"
            }
        for name, setting in flags.items():
            yield name, Setting() if name in edited else setting


def of(tree: Tree) -> dict[str, Setting]:
    frontend = (
        p for p in sorted(tree.paths) if p.endswith(_FRONTEND_FILE) and "/entrypoints/" in p
    )
    return {name: one for path in (*_FILES, *frontend) for name, one in _in_file(tree, path)}


def rewritten(tree: Tree) -> set[str]:
    """Return the flags that vLLM's parser turns into others, and so takes without declaring."""
    return set(tree.grep(r'\barg == "\K-[\w-]+(?=")', "-oh"))


def _given(args: Sequence[str]) -> dict[str, str]:
    """Return each flag among a server's arguments, with its value."""
    found = {}
    for word, following in pairwise([*args, ""]):
        if word.startswith("-") and not word.lstrip("-")[:1].isdigit():
            flag, equals, value = word.partition("=")
            found[flag.partition(".")[0].replace("_", "-")] = value if equals else following
    return found


def mark_yours(
    changes: list[Change],
    args: Sequence[str],
    old: Mapping[str, Setting],
    new: Mapping[str, Setting],
) -> None:
    """Mark the changes to the user's own flags. A default is no matter for a flag that is given."""
    by_name = {one.name: one for one in changes if one.kind is Kind.FLAG}
    for flag, value in _given(args).items():
        name = flag if flag in old else flag.replace("--no-", "--", 1)
        if not (one := by_name.get(name)) or one.change is How.ADDED:
            continue
        if one.change is How.REMOVED:
            one.yours = True
            one.detail = "the new release refuses it, and will not start"
        elif (choices := new[name].choices) and value in (old[name].choices or set()) - choices:
            one.yours = True
            one.detail = (
                f"the new release refuses your {value}; it takes {', '.join(sorted(choices))}"
            )
