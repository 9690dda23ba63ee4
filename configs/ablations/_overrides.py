"""Overrides and captions that several of the shipped sweeps use."""

REBIDET = "model.pyramid.passes=1 model.rpn.ratios=() model.rpn.scales=4.0,8.0 model.roi.sampler=dprl"  # on DOTA-v1.5
REDET = (  # from a ReBiDet + SA³ + EAS config
    "model.pyramid.passes=0 model.rpn.ratios=0.5,1.0,2.0 model.roi.sampler=random "
    "model.roi.stages=2 loss.name=smooth_l1"
)
SA3 = "model.roi.stages=3"
AGNOSTIC = "model.roi.class_aware=false"
EAS = "loss.name=eas"
MULTI_SCALE = "data.scales=0.5,1.0,1.5 data.gap=500 augment.rotate=0.5 augment.min_side=5"
SA3_FIGURES = "the SA³ paper's mAP / AP50 / AP75 on the DOTA-v1.5 test set, from one run."

NO_AUGMENTATION = "augment.flips=0,0,0 augment.rotate=0 augment.grey=0 augment.swap_channels=0 data.oversample=0"
NO_GATES = "loss.gates.schedule=none"
CONSTRAINT_FIGURES = "the constraint paper's AP50 on DOTA-v1.0 val; on HRSC2016, from one run."


def resnet(depth: int) -> str:
    return f"model.backbone.depth={depth} model.backbone.weights=hf://timm/resnet{depth}.a1_in1k"


def radii(alpha: int, beta: int) -> str:
    return f"loss.gates.alpha={alpha} loss.gates.beta={beta}"
