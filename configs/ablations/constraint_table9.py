"""The constraint paper's own rows of its Table 9, on HRSC2016.

python run.py sweep --config=configs/ablations/constraint_table9.py --data=DIR
"""

from jaxrot.configs.ablations._overrides import NO_GATES, resnet
from jaxrot.sweep import Row, Sweep


def get_sweep() -> Sweep:
    longer = f"{resnet(101)} {NO_GATES} train.epochs=389"
    rows = [
        Row("L_dm", longer, published="89.1"),
        Row("L_dm, 608 pixels", f"{longer} data.tile=608,608", published="88.7 (at 600)"),
        Row("L_dm + G4", resnet(101), published="89.5"),
        Row("L_dm + G4, ResNet-152", resnet(152), "L_dm + G4", "89.7"),
    ]
    published = "the constraint paper's AP50 on the HRSC2016 test set, from one run."
    return Sweep("Constraint Table 9: HRSC2016", "retinanet_constraint_hrsc", rows, published=published)
