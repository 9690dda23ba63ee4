"""The constraint paper's Table 2: the decoupled modulation against other losses, without gates.

python run.py sweep --config=configs/ablations/constraint_table2.py --data=DIR
"""

from jaxrot.configs.ablations._overrides import CONSTRAINT_FIGURES, NO_AUGMENTATION, NO_GATES
from jaxrot.sweep import Row, Sweep


def get_sweep() -> Sweep:
    rows = [
        Row("L1", "loss.name=l1", published="61.9; 80.7"),
        Row("Smooth L1", "loss.name=smooth_l1", published="62.1; 81.6"),
        Row("IoU-smooth-L1", "loss.name=iou_smooth_l1", published="62.7; 82.7"),
        Row("L_mr", "loss.name=rsdet", published="64.5; 83.1"),
        Row("L_dm", NO_GATES, published="64.9; 83.7"),
    ]
    return Sweep(
        "Constraint Table 2: losses", "retinanet_constraint", rows, NO_AUGMENTATION, published=CONSTRAINT_FIGURES
    )
