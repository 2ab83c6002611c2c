"""Telling a change of wording from a change of code."""

import ast
import copy
import re
from pathlib import PurePosixPath

from vllm_series.pysource.source import parse_strictly
from vllm_series.system.git import decode

C_LIKE = (".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".inl", ".rs")
_C_COMMENT_OR_STRING = re.compile(r'//[^\n]*|/\*.*?\*/|("(?:\\.|[^"\\])*")', re.DOTALL)
_TYPING_MODULES = ("typing", "typing_extensions", "collections.abc")
_Import = ast.Import | ast.ImportFrom


def is_documentation(path: str) -> bool:
    prose = path.endswith((".md", ".rst")) and not path.startswith(("vllm/", "tests/"))
    return prose or (path.startswith("docs/") and not path.endswith(".py"))


class _WithoutWording(ast.NodeTransformer):
    """Takes out docstrings and the `help` of command-line options."""

    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        return None if isinstance(node.value, ast.Constant) else self.generic_visit(node)

    def visit_keyword(self, node: ast.keyword) -> ast.AST | None:
        return None if node.arg in ("help", "description") else self.generic_visit(node)


class _WithoutTypes(_WithoutWording):
    """Also takes out annotations, and the imports that only they use."""

    def visit_arg(self, node: ast.arg) -> ast.AST:
        return ast.arg(node.arg)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        node.annotation = ast.Constant(None)  # The statement stays: it can declare a field.
        return self.generic_visit(node)

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> ast.AST:
        node.returns = None
        return self.generic_visit(node)

    visit_AsyncFunctionDef = visit_FunctionDef

    def visit_If(self, node: ast.If) -> ast.AST | None:
        for_types = ast.unparse(node.test).endswith("TYPE_CHECKING") and not node.orelse
        return None if for_types else self.generic_visit(node)


def _bound(alias: ast.alias) -> str:
    """Return the name that an import gives to the module that has it."""
    return alias.asname or alias.name.partition(".")[0]


def _imported(tree: ast.AST) -> dict[str, str]:
    """Return, by name, the module that each import is from."""
    imports = (node for node in ast.walk(tree) if isinstance(node, _Import))
    return {_bound(a): getattr(node, "module", a.name) for node in imports for a in node.names}


def _names(tree: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


def same_code(path: str, first: bytes, second: bytes, *, ignore_types: bool = False) -> bool:
    """Whether two versions of a file differ only in layout, comments, docstrings and help text.

    With `ignore_types`, they may also differ in annotations, and `second` may lack unused imports.
    """
    suffix = PurePosixPath(path).suffix
    if suffix in C_LIKE:
        one, other = (_C_COMMENT_OR_STRING.sub(r"\1", decode(x)).split() for x in (first, second))
        return one == other
    if suffix not in (".py", ".pyi"):
        return first == second
    try:
        trees = [parse_strictly(source) for source in (first, second)]
    except (SyntaxError, ValueError):
        return False
    mentioned = {name for tree in trees for name in _names(tree)}
    trees = [(_WithoutTypes if ignore_types else _WithoutWording)().visit(tree) for tree in trees]
    if ignore_types:
        used = _names(trees[0]) | _names(trees[1])
        dropped = _imported(trees[0]).keys() - _imported(trees[1]).keys()
        for tree in trees:
            from_typing = {n for n, origin in _imported(tree).items() if origin in _TYPING_MODULES}
            _drop_imports(tree, (mentioned | from_typing | dropped) - used)
    return ast.dump(trees[0]) == ast.dump(trees[1])


def _drop_imports(tree: ast.Module, names: set[str]) -> None:
    for node in tree.body:
        if isinstance(node, _Import):
            node.names = [alias for alias in node.names if _bound(alias) not in names]
    tree.body = [node for node in tree.body if not isinstance(node, _Import) or node.names]


def code_of(node: ast.stmt) -> str:
    """Return a text that is the same for two statements that differ only in their wording."""
    stripped = _WithoutWording().visit(copy.deepcopy(node))
    return ast.dump(stripped) if stripped else ""
