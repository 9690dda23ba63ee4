"""The SA³ paper's Table 8: AP by IoU on ships, by its DFShip recipe, for the two of its models that are built here.

python run.py sweep --config=configs/ablations/sa3_table8.py --data=DIR
"""

from jaxrot.configs.ablations._overrides import REDET
from jaxrot.sweep import Row, Sweep


def get_sweep() -> Sweep:
    rows = [
        Row("ReDet", REDET, published="80.83 / 98.76 / 96.06"),
        Row("ReBiDet + SA³ + EAS", published="88.06 / 98.81 / 98.22"),
    ]
    published = "the SA³ paper's all-point mAP / AP50 / AP75 on DFShip, from one run."
    return Sweep("SA³ Table 8: ships, by IoU", "rebidet_sa3_eas_ships", rows, published=published)
