"""What a head, a neck, a backbone or a loss of your own is written with. docs/extending.md describes it."""

from jaxrot.checkpoints.weights.files import WeightsFile
from jaxrot.checkpoints.weights.mmrotate.counterpart import Counterpart, DetectorCounterpart
from jaxrot.config.part_types import BackboneConfig, ClassLayout, DataStats, HeadConfig, LossConfig, NeckConfig
from jaxrot.config.settings import NOT_NEGATIVE, POSITIVE, SHARE, THRESHOLD, Rule, one_of, setting
from jaxrot.models.interfaces import Backbone, FeatureSpec, Head, Neck
from jaxrot.ops.structures import Candidates, Mean, Targets

__all__ = [
    "NOT_NEGATIVE",
    "POSITIVE",
    "SHARE",
    "THRESHOLD",
    "Backbone",
    "BackboneConfig",
    "Candidates",
    "ClassLayout",
    "Counterpart",
    "DataStats",
    "DetectorCounterpart",
    "FeatureSpec",
    "Head",
    "HeadConfig",
    "LossConfig",
    "Mean",
    "Neck",
    "NeckConfig",
    "Rule",
    "Targets",
    "WeightsFile",
    "one_of",
    "setting",
]
