"""The one-line mistakes that can be made in a file."""

import ast
import copy

_SWAPS = {
    ast.Lt: ast.LtE,
    ast.LtE: ast.Lt,
    ast.Gt: ast.GtE,
    ast.GtE: ast.Gt,
    ast.Eq: ast.NotEq,
    ast.NotEq: ast.Eq,
    ast.Add: ast.Sub,
    ast.Sub: ast.Add,
    ast.And: ast.Or,
    ast.Or: ast.And,
}


def _wrong(node):
    """Return the kind of mistake, and the text that takes the node's place."""
    changed = copy.deepcopy(node) if isinstance(node, ast.expr) else node
    match node:
        case ast.Compare(ops=[op]) if type(op) in _SWAPS:
            changed.ops = [_SWAPS[type(op)]()]
            return "comparison", ast.unparse(changed)
        case ast.BinOp(op=op) | ast.BoolOp(op=op) if type(op) in _SWAPS:
            changed.op = _SWAPS[type(op)]()
            return "operator", f"({ast.unparse(changed)})"
        case ast.Constant(bool(value)):
            return "constant", str(not value)
        case ast.Constant(int(value)):
            return "constant", str(value + 1)
        case ast.UnaryOp(ast.Not(), operand):
            return "lost not", f"({ast.unparse(operand)})"
        case ast.Expr(ast.Call()) | ast.AugAssign() | ast.Assign([ast.Attribute()]):
            return "lost statement", "pass"
    return None


def in_lines(text, numbers):
    """Yield the kind, the line's number and the faulty line, for each mistake in these lines."""
    lines = text.splitlines()
    for node in ast.walk(ast.parse(text)):
        number = getattr(node, "lineno", 0)
        if number in numbers and node.end_lineno == number and (wrong := _wrong(node)):
            line = lines[number - 1].encode()
            start, end = line[: node.col_offset].decode(), line[node.end_col_offset :].decode()
            yield wrong[0], number, start + wrong[1] + end
