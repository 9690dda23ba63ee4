"""The settings of a head, a neck, a backbone and a loss: what a part may say about itself. Only `build` is required."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Self

import numpy as np
from ml_collections import ConfigDict

from data_pipeline.errors import InputError
from jaxrot.config.settings import POSITIVE, one_of, setting, walk


@dataclasses.dataclass(frozen=True)
class DataStats:
    """The N training objects, each once. Sides are in pixels of their scene."""

    sides: np.ndarray  # [N, 2]: of the object's own box, in either order
    upright_sides: np.ndarray  # [N, 2]: the width and height of the upright box around it
    scales: np.ndarray  # [N]: input pixels per scene pixel, at the largest scale that it is trained at
    labels: np.ndarray  # [N]


@dataclasses.dataclass(frozen=True)
class ClassLayout:
    """How a layer's axis that grows with the classes is ordered: as [groups, slots, values], flattened.

    A group is an anchor, say. Its slots are any that come `before` the classes, the classes, and any after them.
    """

    values: int = 1  # in each slot, such as the 5 of a box
    before: int = 0  # 1 if the background comes first
    softmax: bool = False  # the slots compete, so a new class must start too unlikely to take from the others


@dataclasses.dataclass(frozen=True)
class PartConfig:
    """A part's fields are its config keys."""

    section: ClassVar[str] = ""  # where they lie, below the section whose key names the part

    def conflicts(self) -> Iterator[tuple[str, str]]:
        """Each field that does not go with the others, and what it must be."""
        yield from ()

    def shrink(self, config: ConfigDict, variant: str) -> None:
        """Sets what this part of a network needs for the variant "demo" or "cpu": its own keys, and any others."""

    def inherited(self, source: Mapping[str, Any]) -> list[str]:
        """The fields that fine-tuning takes from a `source` with this part, whose values are given by dotted name.

        They are those marked `inherited`, and those left None to be derived.
        """
        return [name for name, value, uses in walk(self) if uses.get("inherited") or value is None]

    def mmrotate(self) -> tuple[type, ...]:
        """Its `Counterpart` in MMRotate, by which `convert` reads checkpoints. A head has one for each detector."""
        return ()


@dataclasses.dataclass(frozen=True)
class HeadConfig(PartConfig):
    """What `model.kind` names. Its keys are `model.head.*`."""

    section: ClassVar[str] = "head"
    output_layers: ClassVar[tuple[str, ...]] = ()  # the names of its last layers, which Muon leaves to AdamW
    box_layers: ClassVar[tuple[str, ...]] = ("*",)  # patterns of those that fine-tuning resets if `loss.coder` changes
    class_layers: ClassVar[tuple[tuple[str, ClassLayout], ...]] = ()  # by pattern, where not one output a class

    @property
    def horizontal(self) -> bool:
        """Whether its boxes are upright, and scored as DOTA's Task 2."""
        return False

    def resolve(self, stats: DataStats) -> Self:
        """These settings with what follows from the data filled in. Values that are set must be kept."""
        return self

    def resume(self, saved: Mapping[str, Any]) -> Self:
        """The settings with which to go on with a run that `saved` these values. What still differs is refused."""
        return self

    def with_headings(self) -> Self:
        """The settings that build a head for `data.heading`: it learns `Targets.headings`, and gives its own."""
        raise InputError(
            "data.heading is set, but this model.kind predicts no headings. "
            "Use the config `auto` or `exact_sa3`, or set data.heading=False."
        )

    def build(self, spec: Any, num_classes: int, box_loss: Any) -> Any:
        """The `Head` for features of this `FeatureSpec`."""
        raise InputError(f"{type(self).__name__} is no head: it has no build(spec, num_classes, box_loss).")


@dataclasses.dataclass(frozen=True)
class NeckConfig(PartConfig):
    """What `model.pyramid.kind` names. Its keys are `model.pyramid.*`."""

    head_relies_on: ClassVar[tuple[str, ...]] = ("first_level",)  # fields that fine-tuning inherits with the head alone

    channels: int = setting(256, POSITIVE)  # of every level
    first_level: int = setting(2, one_of(2, 3, 4))  # the finest level has stride 2**first_level

    def inherited(self, source: Mapping[str, Any]) -> list[str]:
        return [name for name in super().inherited(source) if name not in self.head_relies_on]

    def build(self, spec: Any) -> Any:
        """The `Neck` on a backbone of this `FeatureSpec`."""
        raise InputError(f"{type(self).__name__} is no neck: it has no build(spec).")


@dataclasses.dataclass(frozen=True)
class BackboneConfig(PartConfig):
    """What `model.backbone.kind` names. Its keys are `model.backbone.*`."""

    weights: str = "none"  # pretrained weights: a file, hf://OWNER/NAME, or "none" to train from scratch

    @property
    def weights_advice(self) -> str:
        """What to do when the file that `weights` names is not there."""
        return "Give a .safetensors or .pth file, or a model on the hub as hf://OWNER/NAME"

    def match_weights(self, file: Any) -> Self:
        """These settings, checked against the `WeightsFile` that `weights` names, or made to fit it."""
        return self

    def match_trained(self, trained: Mapping[str, Any]) -> Self:
        """The same for a run that goes on from a backbone with the `trained` values, and so reads no such file."""
        return self

    def resolve(self) -> Self:
        """These settings with what follows from having `weights` filled in."""
        return self

    def build(self, dtype: Any) -> Any:
        """The `Backbone` that computes in `dtype`."""
        raise InputError(f"{type(self).__name__} is no backbone: it has no build(dtype).")

    def load(self, file: Any, variables: dict[str, Any]) -> dict[str, Any]:
        """The backbone's fresh `variables`, by collection, with their values taken from a `WeightsFile`."""
        raise InputError(f"{type(self).__name__} has no load(file, variables). Set model.backbone.weights=none.")


@dataclasses.dataclass(frozen=True)
class LossConfig(PartConfig):
    """What `loss.name` names if the loss has settings, `loss.options.*`. It is called on `BoxPairs`."""

    section: ClassVar[str] = "options"
