"""The 4:1 split of a folder that has no splits. No ground is on both sides, and a scene's side follows from its name.

Images of one scene form a unit. Units whose footprints overlap form a site, which goes to one side whole. A large site,
such as the chips of a mosaic, is cut across, and the chips along the cut are left out.
A single image is split by blocks.
"""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Sequence, Set
from pathlib import Path

import numpy as np

from data_pipeline.components import connected_groups
from data_pipeline.dataset.blocks import split_by_blocks
from data_pipeline.dataset.copies import origins, source_name
from data_pipeline.dataset.footprints import find_footprints
from data_pipeline.scene import Scene, fingerprint

_PARTS = 5  # one of which is `val`
_CHEAP_CUT = 0.1  # a site is cut if that leaves out no more than this share of it
_DOMINANT = 2 / 3  # or if it has more than this share of all the units
_DIRECTIONS = np.array([(0, -1), (1, 0), (0, 1), (-1, 0)])
_LAST_DIGIT = re.compile(r"(.*)([0-9])([^0-9]*)", re.DOTALL)


def hold_out(scenes: Sequence[Scene], root: Path, trained_on: Set[str] = frozenset()) -> dict[str, tuple[Scene, ...]]:
    """`train` and `val` of the scenes under `root`. Scenes that would join the two are in neither.

    `trained_on` are the `training_record`s of what a model has seen. That and what overlaps it stay out of `val`,
    unless nothing else is left.
    """
    if len(scenes) == 1 and (parts := split_by_blocks(scenes[0], trained_on)):
        return {"train": parts[:1], "val": parts[1:]}
    images = {record.partition(" ")[0] for record in trained_on}
    units = _Units(scenes, root)
    train, val = units.split(set())
    if seen := {unit for unit, scene in zip(units.of_scene, scenes, strict=True) if fingerprint(scene) in images}:
        if seen != train and seen == units.everything - (ranked := _ranked_fifth(scenes, units.of_scene)):
            train, val = seen, ranked
        elif (around_seen := units.split(seen))[1]:
            train, val = around_seen
    return {
        name: tuple(scene for scene, unit in zip(scenes, units.of_scene, strict=True) if unit in side)
        for name, side in (("train", train), ("val", val))
    }


class _Units:
    """A folder's units, numbered in the order of their names."""

    def __init__(self, scenes: Sequence[Scene], root: Path):
        members = defaultdict(list)
        names = [_draw_name(scene, root) for scene in scenes]
        units = origins(scenes)
        for index in sorted(range(len(scenes)), key=lambda index: _natural(names[index])):
            members[units[index]].append(index)
        numbers = {origin: number for number, origin in enumerate(members)}
        self.of_scene = [numbers[origin] for origin in units]
        self.everything = set(numbers.values())
        self._draws_val = [all(_draws_val(names[index]) for index in own) for own in members.values()]
        self._ranks = [_digest(names[own[0]]) for own in members.values()]

        centres, overlaps = find_footprints(scenes)
        self._centres = centres[[own[0] for own in members.values()]]
        self._neighbours: list[set[int]] = [set() for _ in members]
        edges = np.array(self.of_scene, int)[overlaps]
        for first, second in edges.tolist():
            self._neighbours[first].add(second)
        joined = [set(group.tolist()) for group in connected_groups(*edges.T)]
        self._sites = sorted(joined + [{unit} for unit in self.everything.difference(*joined)], key=min)

    def split(self, seen: set[int]) -> tuple[set[int], set[int]]:
        """The units of `train` and of `val`. Those that are `seen`, or overlap one that is, are not in `val`."""
        free = self.everything - self._around(seen)
        val: set[int] = set()
        whole = []
        for site in self._sites:
            is_dominant = len(site) > _DOMINANT * len(self.everything)
            if order := self._cut(site, 1.0 if is_dominant else _CHEAP_CUT):
                val |= self._strip([unit for unit in order if unit in free], site)
            elif site <= free and not is_dominant:
                whole.append(site)
        whole.sort(key=lambda site: self._ranks[min(site)])
        drawn = [site for site in whole if self._site_draws_val(site)]
        if sum(map(len, drawn)) == len(self.everything):
            drawn = drawn[:-1]
        val = val.union(*drawn) or set().union(*whole[:1])
        return self.everything - self._around(val), val

    def _around(self, units: set[int]) -> set[int]:
        return units.union(*(self._neighbours[unit] for unit in units))

    def _site_draws_val(self, site: set[int]) -> bool:
        """Units that overlap no earlier one must all agree, so a later chip can only bring a site into `train`."""
        return all(self._draws_val[unit] for unit in site if unit == min(self._around({unit})))

    def _cut(self, site: set[int], most_lost: float) -> list[int]:
        """The site's units from the side where a strip for `val` loses the fewest. Empty if it loses too many."""
        if len(site) < 3:
            return []
        units = np.array(sorted(site))
        orders = [units[np.argsort(-self._centres[units] @ way, kind="stable")].tolist() for way in _DIRECTIONS]
        strips = [self._strip(order, site) for order in orders]
        losses = [len(self._around(strip) - strip) / len(site) if strip else np.inf for strip in strips]
        return orders[int(np.argmin(losses))] if min(losses) <= most_lost else []

    def _strip(self, order: list[int], site: set[int]) -> set[int]:
        """The first units of `order`: a fifth of the site, or as many as leave more than them to train on."""
        strip: set[int] = set()
        rest = set(site)
        for unit in order[: max(1, round(len(site) / _PARTS))]:
            rest -= self._around({unit})
            if len(rest) <= len(strip):
                break
            strip.add(unit)
        return strip


def _draw_name(scene: Scene, root: Path) -> str:
    """What decides a scene's side: its path in the folder, or the name of the image that it was made from."""
    if (whole := source_name(scene.image.stem)) != scene.image.stem:
        return whole
    return Path(os.path.relpath(scene.image, root)).with_suffix("").as_posix()


def _draws_val(name: str) -> bool:
    """True of one name in five. The last digit is added to the hash, so that ten numbered names give exactly two."""
    parts = _LAST_DIGIT.fullmatch(name)
    rest, digit = (parts[1] + parts[3], int(parts[2])) if parts else (name, 0)
    return (_digest(rest) + digit) % _PARTS == 0


def _digest(name: str) -> int:
    return int.from_bytes(hashlib.sha256(os.fsencode(name)).digest())


def _natural(name: str) -> str:
    """Sorts `chip2` before `chip10`."""
    return re.sub(r"[0-9]+", lambda number: number[0].zfill(20), name)


def _ranked_fifth(scenes: Sequence[Scene], units: Sequence[int]) -> set[int]:
    """The fifth whose names hash lowest. A model that has seen just the others was split so, and keeps that split."""
    ranks: dict[int, int] = {}
    for scene, unit in zip(scenes, units, strict=True):
        ranks.setdefault(unit, _digest(source_name(scene.name)))
    return set(sorted(ranks, key=ranks.__getitem__)[: max(1, round(len(ranks) / _PARTS))])
