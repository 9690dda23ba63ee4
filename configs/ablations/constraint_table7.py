"""The constraint paper's Table 7: augmentation, and deeper backbones.

python run.py sweep --config=configs/ablations/constraint_table7.py --data=DIR
"""

from jaxrot.configs.ablations._overrides import CONSTRAINT_FIGURES, NO_AUGMENTATION, resnet
from jaxrot.sweep import Row, Sweep


def get_sweep() -> Sweep:
    rows = [
        Row("Not augmented", NO_AUGMENTATION, published="67.9; 86.2"),
        Row("ResNet-50", published="71.0; 87.9"),
        Row("ResNet-101", resnet(101), "ResNet-50", "72.6; 88.3"),
        Row("ResNet-152", resnet(152), "ResNet-101", "74.3; 88.9"),
    ]
    return Sweep(
        "Constraint Table 7: augmentation and depth", "retinanet_constraint", rows, published=CONSTRAINT_FIGURES
    )
