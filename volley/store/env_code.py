"""What an environment is made of, found without running it: the user's files, and their packages."""

import ast
import hashlib
import importlib.util
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from actors.envs.registrations import module_of, registry
from actors.envs.settings import EnvSettings
from volley.store.script_parts import as_imported, used_by
from volley.store.written_files import written_names

_GAME_FILES = ("Managed/Assembly-CSharp.dll", "level*", "sharedassets*.assets")
"""Within a Unity build's data: its scripts, its scenes and its prefabs."""
_DATA_FILE = re.compile(r"[^\0\n]{1,250}\.(json|ya?ml|toml|ini|cfg|xml|urdf|tmx|np[yz])")
"""Text and CSV files are left out, since environments also write their logs to those."""
_ENTRY_POINT = re.compile(r"(\w[\w.]{,99}):\w+")
_MOST_LIBRARY_FILES = 20
_VOLLEYS_PACKAGES = [
    Path(__file__).parents[2] / name
    for name in ("volley", "volley_core", "actors", "learner", "replay_server", "protos")
]
"""They lie beside an environment that is kept in a clone of Volley, but are no part of it."""


@dataclass
class EnvCode:
    """The environment's code, with its wrappers'."""

    files: list[Path] = field(default_factory=list)
    """The user's own Python files and the data files that they name, or the files of a Unity build."""
    digests: list[bytes] = field(default_factory=list)
    libraries: set[str] = field(default_factory=set)
    """The top-level modules that are not the user's own."""
    trees: list[tuple[ast.AST, tuple[Path, ...]]] = field(default_factory=list)
    """The user's Python code, and the folders in which to look for the data files that each part names."""

    @property
    def checksum(self) -> str | None:
        """None if there are no such files, or if one cannot be read here."""
        return hashlib.sha256(b"".join(self.digests)).hexdigest() if self.digests else None


def env_code(env: EnvSettings, named_before: str | None = None) -> EnvCode:
    """It is read as when it was `named_before`, so that a script's class and its FILE.py:Class compare."""
    code = EnvCode()
    try:
        if env.name:
            _add(code, env.name, as_script=(named_before or env.name).startswith("__main__:"))
        for name in env.wrappers:
            _add(code, name, as_script=name.startswith("__main__:"))
        _add_data(code, env.kwargs)
    except (OSError, SyntaxError, ValueError):
        return EnvCode()
    return code


def _add(code: EnvCode, name: str, *, as_script: bool) -> None:
    where, _, attribute = name.rpartition(":")
    if spec := _registered(name):
        where, attribute = module_of(spec), _name_of(spec.entry_point)
        as_script = where == "__main__"
    if where == "__main__" or where.endswith(".py"):
        main = getattr(sys.modules["__main__"], "__file__", "")
        file = Path(main if where == "__main__" else where).absolute()
        if as_script:
            _add_script(code, file, attribute)
        else:
            _add_python(code, [file], file.parent)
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
        if file not in code.files and not any(map(file.is_relative_to, _VOLLEYS_PACKAGES)):
            _add_tree(code, as_imported(ast.parse(file.read_bytes())), file, root)


def _add_tree(code: EnvCode, tree: ast.AST, file: Path, root: Path) -> None:
    code.files.append(file)
    code.digests.append(ast.unparse(tree).encode())  # That leaves out comments and layout.
    code.libraries |= {name for name in _top_level_imports(tree) if not _lies_in(root, name)}
    code.trees.append((tree, (file.parent, root)))
    for module in _imported(tree, file, root):
        _add_python(code, _files_of(module), root)


def _add_script(code: EnvCode, script: Path, attribute: str) -> None:
    """A script also has the run's settings, so only what the environment uses counts."""
    if script.is_file() and attribute:
        name = attribute.rpartition("<locals>.")[2].partition(".")[0]
        if (used := used_by(name, ast.parse(script.read_bytes()))).body:
            _add_tree(code, used, script, script.parent)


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


def _add_data(code: EnvCode, kwargs: Mapping[str, Any]) -> None:
    """Those that the code writes itself are left out, or each resume would find them changed."""
    written = written_names([tree for tree, _ in code.trees])
    named: list[tuple[object, tuple[Path, ...]]] = [
        (node.value, folders)
        for tree, folders in code.trees
        for node in ast.walk(tree)
        if isinstance(node, ast.Constant)
    ]
    here = (Path.cwd(), *(file.parent for file in code.files[:1]))
    named += [(value, here) for key, value in kwargs.items() if key not in written]
    for name, folders in named:
        if isinstance(name, str) and _DATA_FILE.fullmatch(name) and name not in written:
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
