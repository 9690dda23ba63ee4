"""Naming a head, a neck, a backbone or a loss, which gives the config that part's keys.

A shipped part of a network is a package in jaxrot/models whose `Config` is its settings. It imports JAX only to build.
"""

import dataclasses
import importlib
import pkgutil
from pathlib import Path
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from data_pipeline.errors import InputError
from jaxrot.config import user_code
from jaxrot.config.part_types import BackboneConfig, HeadConfig, LossConfig, NeckConfig, PartConfig
from jaxrot.config.settings import flatten, from_section, to_section, walk


class Role(NamedTuple):
    """A place for a part."""

    name: str
    section: str
    field: str  # of that section, which names the part
    base: type[PartConfig]
    package: str = ""  # in jaxrot/models, of the shipped ones

    @property
    def key(self) -> str:
        return f"{self.section}.{self.field}"

    def shipped(self) -> list[str]:
        folders = [Path(__file__).parents[1] / "models" / self.package] if self.package else []
        return [module.name for module in pkgutil.iter_modules(folders) if module.ispkg]

    def defaults(self, name: str) -> Any:
        """The settings of the part called `name`, at their defaults. A loss that is a function has none."""
        if user_code.is_reference(name):
            return _defaults(user_code.load(name, self.key).value, self)
        if not self.package:
            return PartConfig()
        if name not in self.shipped():
            choices = ", ".join([*self.shipped(), "FILE.py:NAME"])
            raise InputError(f"config key {self.key} is {name!r}, but must be one of {choices} or MODULE:NAME.")
        return importlib.import_module(f"jaxrot.models.{self.package}.{name}").Config()

    def prefix(self, part: PartConfig) -> str:
        """What comes before a part's fields in their keys."""
        return ".".join(filter(None, [self.section, part.section])) + "."

    def read(self, config: ConfigDict) -> Any:
        """The settings of the part that a config names."""
        defaults = self.defaults(config[self.key])
        return from_section(defaults, config[self.prefix(defaults)[:-1]])

    def write(self, config: ConfigDict, part: PartConfig) -> None:
        config.update_from_flattened_dict({key: value for key, value, _ in walk(part, self.prefix(part))})

    def stored_values(self, config: ConfigDict, part: PartConfig) -> dict[str, Any]:
        """What another config has under this part's keys, by field. Its own code is not needed for that."""
        prefix = self.prefix(part)
        return {key.removeprefix(prefix): value for key, value in flatten(config).items() if key.startswith(prefix)}

    def same(self, one: ConfigDict, other: ConfigDict) -> bool:
        """Whether two configs name the same part."""
        return user_code.portable(one[self.key]) == user_code.portable(other[self.key])


HEAD = Role("head", "model", "kind", HeadConfig, "heads")
BACKBONE = Role("backbone", "model.backbone", "kind", BackboneConfig, "backbones")
NECK = Role("neck", "model.pyramid", "kind", NeckConfig, "necks")
LOSS = Role("loss", "loss", "name", LossConfig)
ROLES = (HEAD, NECK, BACKBONE, LOSS)


def head_config(config: ConfigDict) -> HeadConfig:
    return HEAD.read(config)


def neck_config(config: ConfigDict) -> NeckConfig:
    return NECK.read(config)


def backbone_config(config: ConfigDict) -> BackboneConfig:
    return BACKBONE.read(config)


def shipped_heads() -> list[HeadConfig]:
    """Their keys are in every config, so that a recipe or a sweep can set them before it picks a head."""
    return [HEAD.defaults(name) for name in HEAD.shipped()]


def adjustable_keys(config: ConfigDict) -> list[str]:
    """The keys of the network's parts on which their weights do not depend."""
    parts = ((role, role.read(config)) for role in (HEAD, NECK, BACKBONE))
    return [key for role, part in parts for key, _, uses in walk(part, role.prefix(part)) if uses.get("adjustable")]


def unused_keys(config: ConfigDict) -> set[str]:
    """The keys of the shipped heads that are not the config's own, or all of them if its head may not be loaded."""

    def keys(head: HeadConfig) -> set[str]:
        return {key for key, *_ in walk(head, HEAD.prefix(head))}

    own = set() if config[HEAD.key].startswith(user_code.UNTRUSTED) else keys(HEAD.defaults(config[HEAD.key]))
    return set().union(*map(keys, shipped_heads())) - own


class PartSection(ConfigDict):
    """A section in which assigning a part's name puts that part's keys in place of the previous part's."""

    role: Role

    def __setitem__(self, key: str, value: Any) -> None:
        if key != self.role.field or key not in self:
            return super().__setitem__(key, value)
        if not isinstance(value, str):
            raise InputError(f"{self.role.key} is {value!r}. Name the part in text, such as 'my_file.py:MyPart'.")
        before = self._part(self[key])
        if user_code.is_reference(value) and not value.startswith(user_code.UNTRUSTED):
            value = user_code.locate(value)
            user_code.load(value, self.role.key, fresh=value != self[key])
        self._swap(before, self._part(value))
        return super().__setitem__(key, value)

    def with_part(self, name: str) -> "PartSection":
        """The section, given its first part."""
        self[self.role.field] = name
        self.update(self._keys(self._part(name)))
        return self

    def _part(self, name: str) -> PartConfig:
        return PartConfig() if name.startswith(user_code.UNTRUSTED) else self.role.defaults(name)

    def _keys(self, part: PartConfig) -> ConfigDict:
        keys = ConfigDict()
        for each in [*(shipped_heads() if self.role is HEAD else ()), part]:
            section = ConfigDict({each.section: to_section(each)}) if each.section else to_section(each)
            for name, value in section.items(preserve_field_references=True):
                keys[name] = value
        return keys

    def _swap(self, before: PartConfig, after: PartConfig) -> None:
        """Values that were changed stay if their keys do: those of shipped heads, and of a part and its subclass."""
        old, new, values = self._keys(before), self._keys(after), flatten(self)
        related = isinstance(after, type(before)) or isinstance(before, type(after))
        lasting = flatten(new if related else self._keys(PartConfig()))
        changed = {key: values[key] for key, usual in flatten(old).items() if values[key] != usual and key in lasting}
        own = self.role.base.section
        with self.unlocked():
            for name in {*old, *new}:
                if not (isinstance(old.get(name), ConfigDict) and old[name] == new.get(name) and name != own):
                    if name in self:
                        del self[name]
                    if name in new:
                        self[name] = dict(new.items(preserve_field_references=True))[name]
        self.update_from_flattened_dict({key: value for key, value in changed.items() if key in flatten(new)})


class ModelSection(PartSection):
    role = HEAD


class NeckSection(PartSection):
    role = NECK


class BackboneSection(PartSection):
    role = BACKBONE


class LossSection(PartSection):
    role = LOSS


def _defaults(named: Any, role: Role) -> PartConfig:
    """A user's dataclass need not inherit from its role's: what it leaves unsaid is filled in from that."""
    if role is LOSS and not isinstance(named, type):
        return PartConfig()
    advice = f"{role.key} must name a class with @dataclass(frozen=True) above it, and a default for every field."
    if not (isinstance(named, type) and "__dataclass_fields__" in vars(named)):
        raise InputError(f"{named.__name__} is not a dataclass. {advice}")
    try:
        if not issubclass(named, role.base):
            named = dataclasses.make_dataclass(named.__name__, [], bases=(named, role.base), frozen=True)
        defaults = named()
    except TypeError as error:
        raise InputError(f"{named.__name__}: {error}. {advice}") from error
    if role.base.section == "" and role.field in vars(defaults):
        raise InputError(f"{named.__name__} has a field {role.field!r}, but {role.key} names the part. Rename it.")
    return defaults
