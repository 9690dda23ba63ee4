"""Which images show one scene, and the 4:1 split by scene of a folder that has no splits."""

import hashlib
import os
import re
from collections.abc import Sequence

from data_pipeline.scene import Scene, fingerprint

VAL_SHARE = 0.2

# What DOTA's and MMRotate's tilers, and Roboflow's augmentation, add to a scene's name.
_DERIVED = re.compile(r"__[\d.]+__\d+___\d+$|\.rf\.[0-9a-f]{32}$")


def origins(scenes: Sequence[Scene]) -> list[str]:
    """A name for each image that is the same for tiles of one scene, and for copies of one file."""
    first: dict[str, str] = {}
    names = []
    for scene in scenes:
        whole = _DERIVED.sub("", scene.name)
        names.append(first.setdefault(fingerprint(scene), whole if whole != scene.name else fingerprint(scene)))
    return names


def hold_out(scenes: Sequence[Scene]) -> dict[str, tuple[Scene, ...]]:
    """`train` and `val`. The draw is seeded by the scenes' names alone, so every run and command sees the same one."""
    groups = origins(scenes)
    draws: dict[str, bytes] = {}
    for scene, group in zip(scenes, groups, strict=True):
        draws.setdefault(group, hashlib.sha256(os.fsencode(_DERIVED.sub("", scene.name))).digest())
    count = min(max(1, round(VAL_SHARE * len(draws))), len(draws) - 1)
    held = set(sorted(draws, key=draws.__getitem__)[:count])
    return {
        name: tuple(scene for scene, group in zip(scenes, groups, strict=True) if (group in held) == (name == "val"))
        for name in ("train", "val")
    }
