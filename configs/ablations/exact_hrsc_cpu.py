"""What the dense proposals, exact strides and each RoI stage add on HRSC2016, in a minute or two a run.

python run.py sweep --config=configs/ablations/exact_hrsc_cpu.py --data=DIR
"""

from jaxrot.sweep import Row, Sweep

# A ResNet, since its strides can be ReDet's or exact with nothing else changed.
TRUNK = "model.backbone.kind=resnet model.backbone.depth=18 model.backbone.width=16 model.backbone.exact=True"
SIZES = "data.scales=0.49 model.pyramid.first_level=3 model.pyramid.channels=48 model.exact.hidden=128"
SCHEDULE = "train.batch_size=6 train.steps=800 train.validate_every=0 predict.window_shapes=2 predict.room=1"
SELECTION = "model.exact.vote=False predict.nms=0.3 predict.merge_nms=0.3"  # An RPN has no votes.
STAGES = "train.plain_muon_factor=0 model.exact.dense_share=0.3"  # AdamW trains them, as in the papers' `:cpu` recipes.
INEXACT = "model.backbone.exact=False predict.turn_windows=False"
# The RPN and the upright stage of `rebidet_sa3_eas_hrsc:cpu`, before two rotated stages like `auto`'s.
RPN = (
    "model.kind=two_stage model.rpn.scales=2.5 model.rpn.ratios=() model.rpn.positive_iou=0.5 model.rpn.samples=64 "
    "model.rpn.inside_only=False model.rpn.train_candidates=100 model.rpn.train_proposals=100 model.rpn.candidates=200 "
    "model.rpn.proposals=128 model.roi.stages=3 model.roi.hidden=128 model.roi.grid=1 model.roi.finest_size=32 "
    "model.roi.samples=20 model.roi.positive_share=0.5 model.roi.stage1.stds=0.1,0.1,0.2,0.2,0.025 "
    "model.roi.stage2.stds=0.05,0.05,0.1,0.1,0.05 model.roi.stage3.stds=0.033,0.033,0.067,0.067,0.033"
)


def get_sweep() -> Sweep:
    rows = [
        Row("RPN and SA³", f"{INEXACT} {RPN}"),
        Row("Dense proposals", INEXACT),
        Row("+ exact strides", against="Dense proposals"),
        Row("One RoI stage", "model.exact.stages=1", "+ exact strides"),
        Row("No RoI stage", "model.exact.stages=0", "One RoI stage"),
    ]
    return Sweep("The exact detector on HRSC2016", "auto", rows, f"{TRUNK} {SIZES} {SCHEDULE} {STAGES} {SELECTION}")
