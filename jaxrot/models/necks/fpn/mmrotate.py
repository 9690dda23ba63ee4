"""MMRotate's FPN and ReFPN."""

import re

from jaxrot.checkpoints.weights.mmrotate.counterpart import Counterpart, Rules, Values, only

_EXTRA_LEVELS = {False: "subsample", True: "on_backbone", "on_input": "on_backbone"}


class FPN(Counterpart):
    def layer(self, ours: str) -> str:
        if not (found := re.fullmatch(r"(lateral|output|extra)(\d)", ours)):
            return super().layer(ours)
        group = "lateral_convs" if found[1] == "lateral" else "fpn_convs"
        return f"neck.{group}.{int(found[2]) - self.config.model.pyramid.first_level}.conv"

    def needs(self) -> Values:
        return {"model.pyramid.passes": 0, "model.pyramid.upsample": "nearest", "model.pyramid.norm": False}

    def rules(self) -> Rules:
        return {
            "neck.type": (None, ["FPN", "ReFPN"]),
            "neck.num_outs": (None, [5]),
            "neck.add_extra_convs": (False, _EXTRA_LEVELS),
            "neck.upsample_cfg.mode": only("nearest"),
            "neck.act_cfg.type": only(None),
            "neck.activation": only(None),
            "neck.relu_before_extra_convs": only(False),
        }

    def settings(self) -> Values:
        return {
            "model.pyramid.channels": self.value("neck.out_channels"),
            "model.pyramid.first_level": self.value("neck.start_level", 0) + 2,
            "model.pyramid.extra_levels": _EXTRA_LEVELS[self.value("neck.add_extra_convs", False)],
        }
