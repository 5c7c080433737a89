"""Finds the files that Python code writes, such as its logs, without running it."""

import ast
from collections import defaultdict
from collections.abc import Iterator, Sequence

_WRITING_METHODS = ("write_text", "write_bytes")
_WRITING_FUNCTIONS = ("save", "savez", "savez_compressed", "to_json")


def written_names(trees: Sequence[ast.AST]) -> set[str]:
    """Their names as the code spells them, and those of the variables and parameters that hold them."""
    nodes = [node for tree in trees for node in ast.walk(tree)]
    values = defaultdict(list)
    for name, value in (each for node in nodes for each in _assignments(node)):
        values[name].append(value)
    paths = [path for node in nodes if isinstance(node, ast.Call) for path in _written_by(node)]
    names: set[str] = set()
    while paths:
        for name in set(_last_parts(paths.pop())) - names:
            names.add(name)
            paths += values[name]
    return names


def _written_by(call: ast.Call) -> list[ast.expr]:
    owner = [call.func.value] if isinstance(call.func, ast.Attribute) else []
    name = next(_last_parts(call.func), None)
    if name in _WRITING_METHODS:
        return owner
    if name in _WRITING_FUNCTIONS:
        return call.args[:1]
    if name == "open":
        arguments = [*call.args[:2], *(each.value for each in call.keywords if each.arg == "mode")]
        paths = [each for each in arguments if not _is_writing_mode(each)]
        return (paths or owner) if paths != arguments else []
    return []


def _is_writing_mode(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and str(node.value).strip("bt+") in ("w", "a", "x")


def _last_parts(path: ast.expr) -> Iterator[str]:
    """What may give a path its file's name. Its folder may come from a file that is only read."""
    match path:
        case ast.Constant(value=str(name)) | ast.Name(id=name) | ast.Attribute(attr=name):
            yield name
        case ast.BinOp(right=last) | ast.Call(args=[*_, last]) | ast.Call(func=ast.Attribute(value=last)):
            yield from _last_parts(last)
        case ast.BoolOp(values=[*_, one, other]) | ast.IfExp(body=one, orelse=other):
            yield from (*_last_parts(one), *_last_parts(other))


def _assignments(node: ast.AST) -> Iterator[tuple[str, ast.expr]]:
    match node:
        case ast.Assign(targets=[ast.Tuple(elts=targets)], value=ast.Tuple(elts=values)):
            for target, value in zip(targets, values, strict=False):
                yield from ((name, value) for name in _last_parts(target))
        case (
            ast.Assign(targets=[target, *_], value=value)
            | ast.AnnAssign(target=target, value=ast.expr() as value)
        ):
            yield from ((name, value) for name in _last_parts(target))
        case ast.keyword(arg=str(name), value=value):
            yield name, value
        case ast.arguments():
            parameters = reversed([*node.posonlyargs, *node.args, *node.kwonlyargs])
            defaults = reversed([*node.defaults, *node.kw_defaults])
            yield from ((each.arg, given) for each, given in zip(parameters, defaults, strict=False) if given)
