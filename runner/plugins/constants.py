"""Finding and changing the constants at the top level of a script, in its syntax tree."""

import ast
from collections.abc import Iterator, Mapping
from contextlib import suppress

Assignment = ast.Assign | ast.AnnAssign
_LITERAL = (ast.Constant, ast.List, ast.Tuple, ast.Dict, ast.UnaryOp, ast.BinOp, ast.unaryop, ast.operator, ast.Load)


def constants(tree: ast.Module) -> dict[str, object]:
    """Return the constants by name. A dict stands for its entries, with dotted names."""
    return dict(pair for name, node in _assignments(tree).items() for pair in _entries(name, _value(node.value)))


def set_constants(tree: ast.Module, values: Mapping[str, object]) -> None:
    """Give some of the `constants` other values. Every line keeps its number."""
    for name, node in _assignments(tree).items():
        assert node.value
        new = _replaced(name, old := _value(node.value), values)
        if repr(new) != repr(old):
            written = ast.parse(repr(new), mode="eval").body
            for each in ast.walk(written):
                ast.copy_location(each, node.value)
            node.value = _Infinities().visit(written)


def definitions(tree: ast.Module) -> ast.Module:
    """Return the script's imports, constants, functions and classes, without what it does with them."""
    kept = {id(node) for node in _assignments(tree).values()}
    kinds = (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.ClassDef)
    return ast.Module([each for each in _top_level(tree.body) if isinstance(each, kinds) or id(each) in kept], [])


class _Infinities(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.AST:
        """Turn `inf` and `nan`, as `repr` writes them, into numbers."""
        return ast.copy_location(ast.Constant(float(node.id)), node)


def _assignments(tree: ast.Module) -> dict[str, Assignment]:
    """Return for each name the literal that the script first reads under it."""
    found: dict[str, Assignment] = {}
    is_read: set[str] = set()
    for statement in _top_level(tree.body):
        names = [each for each in ast.walk(statement) if isinstance(each, ast.Name)]
        is_read |= {each.id for each in names if isinstance(each.ctx, ast.Load)} & found.keys()
        if not isinstance(statement, ast.Assign | ast.AnnAssign):
            continue
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        name = targets[0].id if len(targets) == 1 and isinstance(targets[0], ast.Name) else "_"
        if not name.startswith("_") and name not in is_read:
            found.pop(name, None)
            with suppress(ValueError):
                _value(statement.value)
                found[name] = statement
    return found


def _top_level(statements: list[ast.stmt]) -> Iterator[ast.stmt]:
    for each in statements:
        if isinstance(each, ast.If) and ast.unparse(each.test) in ("__name__ == '__main__'", "'__main__' == __name__"):
            yield from _top_level(each.body)
        else:
            yield each


def _value(node: ast.expr | None) -> object:
    """Return a literal, or arithmetic on literals. An empty list or dict is there to be filled, and is no constant."""
    if isinstance(node, ast.Call) and ast.unparse(node.func) == "dict" and not node.args and node.keywords:
        return {each.arg: _value(each.value) for each in node.keywords}
    if node is None or not all(isinstance(each, _LITERAL) for each in ast.walk(node)):
        raise ValueError
    try:
        value = eval(compile(ast.Expression(node), "<constant>", "eval"), {})  # it has no name and no call
    except (ArithmeticError, TypeError) as error:
        raise ValueError from error
    if value in ([], {}) or any(isinstance(getattr(each, "value", 0), bytes | complex) for each in ast.walk(node)):
        raise ValueError
    return value


def _entries(name: str, value: object) -> Iterator[tuple[str, object]]:
    if isinstance(value, dict):
        for key, each in value.items():
            yield from _entries(f"{name}.{key}", each)
    else:
        yield name, value


def _replaced(name: str, value: object, values: Mapping[str, object]) -> object:
    if isinstance(value, dict):
        return {key: _replaced(f"{name}.{key}", each, values) for key, each in value.items()}
    return values.get(name, value)
