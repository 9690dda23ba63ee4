"""The SA³ paper's Table 2: the third stage, at one scale.

python run.py sweep --config=configs/ablations/sa3_table2.py --data=DIR
"""

from jaxrot.configs.ablations._overrides import AGNOSTIC, REBIDET, SA3, SA3_FIGURES
from jaxrot.sweep import Row, Sweep


def get_sweep() -> Sweep:
    rows = [
        Row("ReDet", published="41.00 / 68.02 / 42.10"),
        Row("ReDet + SA³ class-aware", SA3, published="41.23 / 68.94 / 42.94"),
        Row("ReDet + SA³ class-agnostic", f"{SA3} {AGNOSTIC}", published="41.91 / 69.30 / 44.48"),
        Row("ReBiDet", REBIDET, published="41.15 / 69.48 / 42.54"),
        Row("ReBiDet + SA³ class-aware", f"{REBIDET} {SA3}", "ReBiDet", "41.32 / 70.16 / 42.94"),
        Row("ReBiDet + SA³ class-agnostic", f"{REBIDET} {SA3} {AGNOSTIC}", "ReBiDet", "42.48 / 71.21 / 44.13"),
    ]
    return Sweep("SA³ Table 2: the cascade", "redet", rows, published=SA3_FIGURES)
