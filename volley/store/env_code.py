"""What an environment is made of, found without running it: the user's files, and their packages."""

import ast
import hashlib
import importlib.util
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from actors.envs.registrations import module_of, registry
from actors.envs.settings import EnvSettings

_GAME_FILES = ("Managed/Assembly-CSharp.dll", "level*", "sharedassets*.assets")
"""Within a Unity build's data: its scripts, its scenes and its prefabs."""
_DATA_FILE = re.compile(r"[^\0\n]{1,250}\.(json|ya?ml|toml|ini|cfg|xml|urdf|tmx|np[yz])")
"""Text and CSV files are left out, since environments also write their logs to those."""
_ENTRY_POINT = re.compile(r"(\w[\w.]{,99}):\w+")
_MOST_LIBRARY_FILES = 20


@dataclass
class EnvCode:
    """The environment's code, with its wrappers'."""

    files: list[Path] = field(default_factory=list)
    """The user's own Python files and the data files that they name, or the files of a Unity build."""
    digests: list[bytes] = field(default_factory=list)
    libraries: set[str] = field(default_factory=set)
    """The top-level modules that are not the user's own."""

    @property
    def checksum(self) -> str | None:
        """None if there are no such files, or if one cannot be read here."""
        return hashlib.sha256(b"".join(self.digests)).hexdigest() if self.digests else None


def env_code(env: EnvSettings) -> EnvCode:
    code = EnvCode()
    try:
        for name in filter(None, (env.name, *env.wrappers)):
            _add(code, name)
        for value in env.kwargs.values():
            _add_data(code, value, Path.cwd())
    except (OSError, SyntaxError, ValueError):
        return EnvCode()
    return code


def _add(code: EnvCode, name: str) -> None:
    where, _, attribute = name.rpartition(":")
    if spec := _registered(name):
        where, attribute = module_of(spec), _name_of(spec.entry_point)
    if where.endswith(".py"):
        _add_python(code, [Path(where)], Path(where).parent)
    elif where == "__main__":
        _add_script(code, attribute)
    elif root := _folder_of(where.partition(".")[0]):
        files = _files_of(root.joinpath(*where.split(".")))
        if _holds_libraries(root):
            code.libraries.add(where.partition(".")[0])
            _add_library(code, files, root)
        else:
            _add_python(code, files, root)
    else:
        _add_game(code, Path(name))


def _registered(name: str) -> Any:
    """Gymnasium's spec for an id, or None."""
    if re.fullmatch(r"[\w./-]+-v\d+", name):
        importlib.import_module("gymnasium")
    return registry().get(name)


def _name_of(entry_point: object) -> str:
    return (
        entry_point.rpartition(":")[2]
        if isinstance(entry_point, str)
        else getattr(entry_point, "__name__", "")
    )


def _folder_of(module: str) -> Path | None:
    """The folder that holds a top-level module."""
    if not module.isidentifier() or module in sys.stdlib_module_names:
        return None
    spec = importlib.util.find_spec(module) or PathFinder.find_spec(module, [str(Path.cwd())])
    place = spec and next(iter(spec.submodule_search_locations or ()), spec.origin)
    return Path(place).parent if place else None


def _holds_libraries(folder: Path) -> bool:
    return folder.name in ("site-packages", "dist-packages")


def _files_of(module: Path) -> list[Path]:
    return [
        each for each in (module.with_name(f"{module.name}.py"), module / "__init__.py") if each.is_file()
    ]


def _add_python(code: EnvCode, files: list[Path], root: Path) -> None:
    """With what they import from the root. The standard modulefinder needs an __init__.py in packages."""
    for file in files:
        if file not in code.files:
            _add_tree(code, ast.parse(file.read_bytes()), file, root)


def _add_tree(code: EnvCode, tree: ast.AST, file: Path, root: Path) -> None:
    code.files.append(file)
    code.digests.append(ast.unparse(tree).encode())  # That leaves out comments and layout.
    code.libraries |= {name for name in _top_level_imports(tree) if not _lies_in(root, name)}
    for module in _imported(tree, file, root):
        _add_python(code, _files_of(module), root)
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant):
            _add_data(code, node.value, file.parent, root)


def _add_script(code: EnvCode, attribute: str) -> None:
    """The running script also has the run's settings, so only what the environment uses counts."""
    script = Path(getattr(sys.modules["__main__"], "__file__", "")).absolute()
    if not script.is_file() or not attribute:
        return
    tree, name = ast.parse(script.read_bytes()), attribute.rpartition("<locals>.")[2].partition(".")[0]
    used = list(_definitions(tree, name))
    wanted = {each for part in used for each in _names_in(part)}
    while new := [each for each in tree.body if each not in used and wanted & _defined_by(each)]:
        used += new
        wanted |= {each for part in new for each in _names_in(part)}
    if used:
        _add_tree(code, ast.Module(used, []), script, script.parent)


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


def _names_in(tree: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


def _defined_by(statement: ast.stmt) -> set[str]:
    match statement:
        case ast.ClassDef(name=name) | ast.FunctionDef(name=name):
            return {name}
        case ast.Import(names=aliases) | ast.ImportFrom(names=aliases):
            return {alias.asname or alias.name.partition(".")[0] for alias in aliases}
        case ast.Assign(targets=[target, *_]) | ast.AnnAssign(target=target):
            return _names_in(target)
    return set()


def _add_library(code: EnvCode, files: list[Path], root: Path) -> None:
    """Its version stands for its code. Its own and its neighbours' imports show which engine it needs."""
    for file in files:
        body = ast.parse(file.read_bytes()).body
        tree = ast.Module([each for each in body if not isinstance(each, ast.ClassDef | ast.FunctionDef)], [])
        code.libraries |= _top_level_imports(tree)
        near = (each for module in _imported(tree, file, root) for each in _files_of(module))
        for each in near:
            if each.parent == file.parent and each not in files and len(files) < _MOST_LIBRARY_FILES:
                files.append(each)


def _top_level_imports(tree: ast.AST) -> set[str]:
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names.add(node.module)
    return {name.partition(".")[0] for name in names} - sys.stdlib_module_names


def _lies_in(root: Path, module: str) -> bool:
    return (root / f"{module}.py").is_file() or any((root / module).glob("*.py"))


def _imported(tree: ast.AST, file: Path, root: Path) -> Iterator[Path]:
    """Where each module that the code imports, or names as an entry point, would lie in the root."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (root.joinpath(*alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = file.parents[node.level - 1] if node.level else root
            yield (package := start.joinpath(*(node.module or "").split(".")))
            yield from (package / alias.name for alias in node.names)
        elif isinstance(node, ast.Constant) and (entry := _ENTRY_POINT.fullmatch(str(node.value))):
            yield root.joinpath(*entry[1].split("."))


def _add_data(code: EnvCode, name: object, *folders: Path) -> None:
    if isinstance(name, str) and _DATA_FILE.fullmatch(name):
        found = next((folder / name for folder in folders if (folder / name).is_file()), None)
        if found is not None and found not in code.files:
            _add_file(code, found)


def _add_game(code: EnvCode, executable: Path) -> None:
    folder = executable.parent
    data = (folder / f"{executable.stem}_Data", folder.parent / "Resources" / "Data")
    files = [file for each in data for pattern in _GAME_FILES for file in sorted(each.glob(pattern))]
    for file in (*files, *folder.glob("GameAssembly.*")) if files else ():
        _add_file(code, file)


def _add_file(code: EnvCode, file: Path) -> None:
    code.files.append(file)
    with file.open("rb") as stream:
        code.digests.append(hashlib.file_digest(stream, "sha256").digest())
