"""The routes of vLLM's server, each with the types that its handler takes."""

import ast
from collections.abc import Iterator

from vllm_series.changes.source.tree import Found, Tree, keyword, last_name
from vllm_series.pysource import source

FOLDER = "vllm/entrypoints"
# A server for demonstrations, which `vllm serve` does not start.
_DEMO = f"{FOLDER}/api_server.py"
_METHODS = ("get", "post", "put", "patch", "delete", "websocket")
_WITH_METHODS = ("api_route", "add_api_route")


def _prefixes(tree: Tree, path: str, module: ast.Module) -> dict[str, str]:
    found = {}
    for node in ast.walk(module):
        match node:
            case ast.Assign([ast.Name(name)], ast.Call(maker) as call):
                if last_name(maker) == "APIRouter":
                    prefix = tree.value(path, keyword(call, "prefix"))
                    found[name] = prefix if isinstance(prefix, str) else ""
    return found


def _names(tree: Tree, path: str, call: ast.AST, prefixes: dict[str, str]) -> Iterator[str]:
    match call:
        case ast.Call(ast.Attribute(owner, method), [first, *_]):
            route = tree.value(path, first)
            methods: object = None
            if method in _WITH_METHODS:
                given = keyword(call, "methods")
                methods = tree.value(path, given) if given else ["GET"]
            elif method in _METHODS:
                methods = [method]
            if isinstance(route, str) and isinstance(methods, list | tuple):
                whole = prefixes.get(last_name(owner), "") + route
                yield from (f"{one.upper()} {whole}" for one in methods if whole[:1] == "/")


def of(tree: Tree) -> dict[str, list[Found]]:
    """Return each route, as in "POST /v1/completions", with the annotations of its arguments."""
    pattern = rf"@[\w.]+\.({'|'.join(_METHODS)})\(|api_route\("
    paths = [path for path in tree.grep(pattern, "-l", within=FOLDER) if path != _DEMO]
    found: dict[str, list[Found]] = {}
    for path, module in tree.load(paths).items():
        prefixes = _prefixes(tree, path, module)
        for node in ast.walk(module):
            if isinstance(node, source.Function):
                types = [Found(path, arg.annotation) for arg in node.args.args if arg.annotation]
                for decorator in node.decorator_list:
                    for name in _names(tree, path, decorator, prefixes):
                        found.setdefault(name, []).extend(types)
            elif isinstance(node, ast.Call) and last_name(node.func) == "add_api_route":
                for name in _names(tree, path, node, prefixes):
                    found.setdefault(name, [])
    return found
