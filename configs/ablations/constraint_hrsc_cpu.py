"""The constraint paper's claims on HRSC2016, at a size that a CPU trains in minutes.

python run.py sweep --config=configs/ablations/constraint_hrsc_cpu.py --data=DIR
"""

from jaxrot.configs.ablations._overrides import NO_GATES
from jaxrot.sweep import Row, Sweep


def get_sweep() -> Sweep:
    rows = [
        Row("Smooth L1", "loss.name=smooth_l1", published="81.6"),
        Row("180° modulation", NO_GATES, published="83.7"),
        Row("180° modulation + G4", against="180° modulation", published="86.2"),
        Row("90° form + G4", "loss.constraint.form=decoupled_90", "180° modulation + G4"),
        # Not in the paper: its baseline, without the jump that OpenCV's form of a box has at upright angles.
        Row("Smooth L1, long-side angles", "loss.name=smooth_l1 loss.coder=le90", "180° modulation"),
    ]
    return Sweep(
        "The constraint loss on HRSC2016",
        "retinanet_constraint_hrsc:cpu",
        rows,
        "train.steps=1600 train.validate_every=200",
        target_ap50=0.6,
        published="the constraint paper's AP50 on the HRSC2016 test set, from one run of ResNet-50.",
    )
