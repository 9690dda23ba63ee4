"""The code of a user's own parts, in the form in which a run records it to notice changes."""

import ast
from collections.abc import Mapping

from ml_collections import ConfigDict

from jaxrot.config import user_code
from jaxrot.config.parts import ROLES

_DEFINITIONS = (ast.FunctionDef, ast.ClassDef)


def code_record(config: ConfigDict) -> dict[str, str]:
    """What a config's parts run: what each needs of its own file, and the user's modules that this imports."""
    record = {}
    for role in ROLES:
        if user_code.is_reference(reference := config[role.key]):
            for index, (file, content) in enumerate(user_code.load(reference, role.key).files.items()):
                tree = ast.parse(content) if index else _needed_by(reference.rpartition(":")[2], ast.parse(content))
                record[f"the {role.name}'s code in {file}"] = ast.unparse(tree)
    return record


def changed_code(before: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """A line for each file in both records whose code differs. Comments and layout do not count."""
    common = (name for name in before if name in now)
    return [
        f"{name} has changed" for name in common if ast.dump(ast.parse(before[name])) != ast.dump(ast.parse(now[name]))
    ]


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
