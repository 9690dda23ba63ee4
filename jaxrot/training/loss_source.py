"""The code of a user's own box loss, as a run records it."""

import ast
import importlib.util
import site
import sysconfig
from collections.abc import Iterator, Mapping
from pathlib import Path

from jaxrot.losses.named import LOSSES, import_loss

_OURS = ("jaxrot", "data_pipeline")
_DEFINITIONS = (ast.FunctionDef, ast.ClassDef)


def loss_source(name: str) -> dict[str, str]:
    """What `loss.name` runs, by file or module: what it needs of its own, and the user's modules that this imports.

    It is empty for a shipped loss.
    """
    if name in LOSSES:
        return {}
    import_loss(name)  # It must exist, and its file may add to the path that its imports are found on.
    source, _, function = name.rpartition(":")
    path = Path(source) if source.endswith(".py") else _module_file(source)
    if path is None:
        return {}
    trees = {source: _needed_by(function, ast.parse(path.read_bytes()))}
    waiting = [(source, path)]
    while waiting:
        module, path = waiting.pop()
        package = module if path.name == "__init__.py" else module.rpartition(".")[0]
        for imported in _imports(trees[module], package):
            if imported not in trees and _is_users(imported) and (file := _module_file(imported)):
                trees[imported] = ast.parse(file.read_bytes())
                waiting.append((imported, file))
    return {module: ast.unparse(tree) for module, tree in trees.items()}


def changed_sources(before: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """A line for each file or module in both whose code differs. Comments and layout do not count."""
    common = (name for name in before if name in now)
    changed = [name for name in common if ast.dump(ast.parse(before[name])) != ast.dump(ast.parse(now[name]))]
    return [f"the loss's code in {name} has changed" for name in changed]


def _needed_by(function: str, module: ast.Module) -> ast.Module:
    """A module without the definitions and imports that `function` does not use, so that others can be added to it."""
    used, kept = {function}, set()
    while added := [node for node in module.body if node not in kept and _is_needed(node, used)]:
        kept.update(added)
        used |= {name.id for node in added for name in ast.walk(node) if isinstance(name, ast.Name)}
    for node in kept:
        if isinstance(node, ast.Import | ast.ImportFrom):
            node.names = [alias for alias in node.names if _binds(alias, used)]
    return ast.Module([node for node in module.body if node in kept], [])


def _is_needed(node: ast.stmt, used: set[str]) -> bool:
    if isinstance(node, ast.Import | ast.ImportFrom):
        return any(_binds(alias, used) for alias in node.names)
    if isinstance(node, _DEFINITIONS):  # A decorator such as `@loss.defjvp` ties a function to another.
        tied = (name for decorator in node.decorator_list for name in ast.walk(decorator))
        return node.name in used or any(isinstance(name, ast.Name) and name.id in used for name in tied)
    return not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))


def _binds(alias: ast.alias, used: set[str]) -> bool:
    return alias.name == "*" or (alias.asname or alias.name.partition(".")[0]) in used


def _imports(tree: ast.Module, package: str) -> Iterator[str]:
    """Every name that may be an imported module."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (module, *(f"{module}.{alias.name}" for alias in node.names))


def _is_users(module: str) -> bool:
    """Whether a module is in a package that is neither Python's, nor installed, nor ours."""
    top = module.partition(".")[0]
    spec = None if top in (*_OURS, "__main__") else importlib.util.find_spec(top)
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
