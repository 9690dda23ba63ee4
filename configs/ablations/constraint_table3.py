"""The constraint paper's Table 3: pairs of fixed radii, and the best pair with other losses on ResNet-101.

python run.py sweep --config=configs/ablations/constraint_table3.py --data=DIR
"""

from jaxrot.configs.ablations._overrides import CONSTRAINT_FIGURES, NO_AUGMENTATION, radii, resnet
from jaxrot.sweep import Row, Sweep


def get_sweep() -> Sweep:
    deeper, first = f"{resnet(101)} {radii(2, 3)}", "ResNet-101, smooth L1"
    rows = [
        Row("α = 2, β = 3", radii(2, 3), published="66.9; 85.2"),
        Row("α = 2, β = 2", radii(2, 2), published="66.4; 85.0"),
        Row("α = 3, β = 3", radii(3, 3), published="65.9; 85.0"),
        Row("α = 1, β = 4", radii(1, 4), published="65.2; 83.7"),
        Row("α = 4, β = 1", radii(4, 1), published="63.6; 84.4"),
        Row(first, f"{deeper} loss.name=smooth_l1", published="66.9; 84.6"),
        Row("ResNet-101, IoU-smooth-L1", f"{deeper} loss.name=iou_smooth_l1", first, "67.6; 85.2"),
        Row("ResNet-101, L_mr", f"{deeper} loss.name=rsdet", first, "68.4; 85.6"),
        Row("ResNet-101, L_dm", deeper, first, "68.7; 86.1"),
    ]
    return Sweep(
        "Constraint Table 3: fixed radii", "retinanet_constraint", rows, NO_AUGMENTATION, published=CONSTRAINT_FIGURES
    )
