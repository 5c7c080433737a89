"""Tells the part of a script that is an environment from the part that trains it."""

import ast
import symtable
from collections.abc import Iterator


def as_imported(tree: ast.Module) -> ast.Module:
    """Without what runs only if the file is the program."""
    return ast.Module([each for each in tree.body if not _is_main_block(each)], [])


def used_by(name: str, tree: ast.Module) -> ast.Module:
    """The class or function of that name, and the statements that define the globals which it needs."""
    used = list(_definitions(tree, name))
    wanted = {each for part in used for each in _globals_in(part)}
    while new := [each for each in tree.body if each not in used and wanted & _defined_by(each)]:
        used += new
        wanted |= {each for part in new for each in _globals_in(part)}
    return ast.Module(used, [])


def _is_main_block(statement: ast.stmt) -> bool:
    is_plain_if = isinstance(statement, ast.If) and not statement.orelse
    return is_plain_if and ast.unparse(statement).startswith("if __name__ == '__main__':")


def _definitions(tree: ast.AST, name: str) -> Iterator[ast.stmt]:
    """A lambda has no name to find it by, but one that needs an argument makes no environment."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ClassDef | ast.FunctionDef) and node.name == name:
            yield node
        elif (
            name == "<lambda>"
            and isinstance(node, ast.Lambda)
            and len(node.args.args) == len(node.args.defaults)
        ):
            yield ast.Expr(node)


def _globals_in(statement: ast.stmt) -> set[str]:
    """A parameter such as `action` has nothing to do with the script's own variable of that name."""
    source = ast.unparse(statement).replace("nonlocal ", "global ")  # Its function may be left behind.
    scopes, names = [symtable.symtable(source, "script", "exec")], set()
    for scope in scopes:
        names |= {
            each.get_name()
            for each in scope.get_symbols()
            if each.is_referenced() and _may_be_global(each, scope)
        }
        scopes += scope.get_children()
    return names


def _may_be_global(symbol: symtable.Symbol, scope: symtable.SymbolTable) -> bool:
    """In a class, `SIZE = SIZE` reads a global."""
    return symbol.is_global() or not isinstance(scope, symtable.Function)


def _defined_by(statement: ast.stmt) -> set[str]:
    match statement:
        case ast.ClassDef(name=name) | ast.FunctionDef(name=name):
            return {name}
        case ast.Import(names=aliases) | ast.ImportFrom(names=aliases):
            return {alias.asname or alias.name.partition(".")[0] for alias in aliases}
        case ast.Assign(targets=[target, *_]) | ast.AnnAssign(target=target):
            return {node.id for node in ast.walk(target) if isinstance(node, ast.Name)}
    return set()
