"""Finding and running a user's own files. Nothing else in the package does that.

A reference is FILE.py:NAME or MODULE:NAME. Once it is located, the folder that holds its file or module comes first.
"""

import ast
import importlib
import importlib.util
import site
import sys
import sysconfig
import traceback
import types
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from data_pipeline.errors import InputError

UNTRUSTED = "untrusted:"  # before a reference that was read from a work directory, and so must not be run

_OURS = ("jaxrot", "data_pipeline", "__main__")
_folders: list[Path] = []  # those of the configs that are being read, the innermost last


class Loaded(NamedTuple):
    """What a reference names, and the user's files that it was made from, as they were then."""

    value: Any
    files: dict[str, bytes]  # by their paths below the folder that imports start from; its own file first


_loaded: dict[str, Loaded] = {}


def is_reference(name: str) -> bool:
    """Whether a part's name is a user's, and not that of a shipped part."""
    return ":" in name


def portable(name: str) -> str:
    """A part's name without the folder, which is how it is stored and compared."""
    location, _, attribute = name.removeprefix(UNTRUSTED).rpartition(":")
    return f"{Path(location).name}:{attribute}" if is_reference(name) else name


@contextmanager
def beside(*folders: Path) -> Iterator[None]:
    """Meanwhile, relative names are looked for in these folders before any other, the last one first."""
    _folders.extend(folder.absolute() for folder in folders)
    try:
        yield
    finally:
        del _folders[-len(folders) :]


def search_path() -> list[Path]:
    """Where relative names are looked for, in order."""
    return [*reversed(_folders), Path.cwd()]


def locate(reference: str) -> str:
    """The reference with the folder that it is found in, or as it is if that is none of `search_path`."""
    location, _, attribute = reference.rpartition(":")
    path = Path(location).expanduser()
    for folder in search_path():
        if (folder / path).is_file() if path.suffix == ".py" else location.partition(".")[0] in _modules_in(folder):
            return f"{folder / path}:{attribute}"
    return reference


def load(reference: str, key: str, fresh: bool = False) -> Loaded:
    """Runs the code that the config's `key` names, once unless `fresh`: editing a file does not alter a running job."""
    if reference.startswith(UNTRUSTED):
        raise InputError(
            f"{key} is {portable(reference)}, which is code that does not ship with jaxrot. Running it can do whatever "
            "you can. If you trust it, add --trust-code (trust_code=True in Python)."
        )
    if fresh or reference not in _loaded:
        location, _, attribute = reference.rpartition(":")
        path, source = Path(location), Path(location).name
        if source.endswith(".py") and not path.is_file():
            places = " or in ".join(dict.fromkeys(map(str, search_path())))
            raise InputError(f"{key} is {reference!r}, but there is no such file in {places}. Correct the path.")
        with running(path, f"{key} is {reference!r}. Correct that name or its code."):
            module = run_file(path) if source.endswith(".py") else importlib.import_module(source)
            files = _files(source, module)
        if not callable(getattr(module, attribute, None)):
            raise InputError(f"{key} is {reference!r}, but {source} has no function or class {attribute!r}.")
        if path.is_absolute() and str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))  # for the imports within its functions
        _loaded[reference] = Loaded(getattr(module, attribute), files)
    return _loaded[reference]


def run_file(path: Path) -> types.ModuleType:
    """The file as a new module. It stays registered, as dataclasses and Flax look a class's module up."""
    module = types.ModuleType(f"{path.stem}_{uuid.uuid4().hex}")
    module.__file__, sys.modules[module.__name__] = str(path), module
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


@contextmanager
def running(path: Path, advice: str) -> Iterator[None]:
    """Lets the code at `path` import and name the files beside it. A mistake becomes an InputError with its line.

    Those files are imported afresh and forgotten afterwards, so that two folders may each have their own `layers.py`.
    """
    folder = path.absolute().parent
    names = _modules_in(folder)

    def local() -> list[str]:
        tops = {top for top in names if top in sys.modules and _is_users(top)}
        return [name for name in sys.modules if name.partition(".")[0] in tops]

    hidden = {name: sys.modules.pop(name) for name in local()}
    sys.path.insert(0, str(folder))
    writing, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    importlib.invalidate_caches()
    try:
        with beside(folder):
            yield
    except InputError:
        raise
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        where = f"{path}:{lines[-1]}" if lines else path
        raise InputError(f"{where}: {type(error).__name__}: {error}\n{advice}") from error
    finally:
        for name in local():
            del sys.modules[name]
        sys.modules.update(hidden)
        sys.path.remove(str(folder))
        sys.dont_write_bytecode = writing


def _modules_in(folder: Path) -> set[str]:
    files = {path.stem for path in folder.glob("*.py")}
    return (files | {path.parent.name for path in folder.glob("*/__init__.py")}) - set(_OURS)


def _files(source: str, module: types.ModuleType) -> dict[str, bytes]:
    """A file or module, and every module of the user's that it imports. An installed module gives none."""
    files: dict[str, bytes] = {}
    waiting = [source]
    if source.endswith(".py"):
        files[source] = Path(str(module.__file__)).read_bytes()
        waiting = list(_imports(ast.parse(files[source]), source))
    while waiting:
        name = waiting.pop()
        if _is_users(name.partition(".")[0]) and (file := _module_file(name)):
            relative = name.replace(".", "/") + ("/__init__.py" if file.name == "__init__.py" else ".py")
            if relative not in files:
                files[relative] = file.read_bytes()
                waiting += [name.rpartition(".")[0], *_imports(ast.parse(files[relative]), relative)]
    return files


def _imports(tree: ast.Module, file: str) -> Iterator[str]:
    """Every name that may be a module that the code in `file`, a key of `Loaded.files`, imports."""
    package = file.rpartition("/")[0].replace("/", ".")
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (module, *(f"{module}.{alias.name}" for alias in node.names))


def _is_users(package: str) -> bool:
    """Whether a top-level module is neither Python's, nor installed, nor ours."""
    spec = importlib.util.find_spec(package) if package and package not in _OURS else None
    if spec is None:
        return False
    places = [spec.origin] if spec.has_location and spec.origin else list(spec.submodule_search_locations or ())
    installed = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    return any(not any(map(Path(place).is_relative_to, installed)) for place in places)


def _module_file(module: str) -> Path | None:
    try:
        spec = importlib.util.find_spec(module)
    except ModuleNotFoundError:  # It is a name within a module.
        return None
    return Path(spec.origin) if spec and spec.origin and spec.origin.endswith(".py") else None
