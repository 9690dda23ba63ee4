"""MMDetection's CSPNeXtPAFPN, as MMRotate 1.x uses it."""

import re

from jaxrot.checkpoints.weights.mmrotate.counterpart import Counterpart, Rules, Values, only
from jaxrot.models.backbones.cspnext.mmrotate import layer_rules
from jaxrot.models.backbones.cspnext.weights import csp_layers, unit_layers


class CSPNeXtPAFPN(Counterpart):
    layers = {
        **unit_layers({r"reduce(\d)": r"neck.reduce_layers.\1", r"down(\d)": r"neck.downsamples.\1"}),
        **unit_layers({r"output(\d)": r"neck.out_convs.\1"}),
        **csp_layers(r"(top_down|bottom_up)(\d)", r"neck.\1_blocks.\2"),
    }

    def rules(self) -> Rules:
        return layer_rules("neck") | {
            "neck.type": (None, ["CSPNeXtPAFPN"]),
            "neck.upsample_cfg.mode": only("nearest"),
        }

    def switches(self) -> Values:
        first = re.compile(r"neck\.top_down_blocks\.0\.blocks\.\d+\.conv1\.conv\.weight")
        return {
            "model.pyramid.channels": self.file.tensor("neck.out_convs.0.bn.weight").size,
            "model.pyramid.blocks": sum(bool(first.fullmatch(name)) for name in self.file.tensors),
            "model.pyramid.first_level": 3,
        }
