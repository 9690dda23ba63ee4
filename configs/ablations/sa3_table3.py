"""The SA³ paper's Table 3: the third stage, at three scales with rotation.

python run.py sweep --config=configs/ablations/sa3_table3.py --data=DIR
"""

from jaxrot.configs.ablations._overrides import AGNOSTIC, MULTI_SCALE, REBIDET, SA3, SA3_FIGURES
from jaxrot.sweep import Row, Sweep


def get_sweep() -> Sweep:
    rows = [
        Row("ReDet", published="48.13 / 76.95 / 50.99"),
        Row("ReDet + SA³ class-aware", SA3, published="49.38 / 77.95 / 52.66"),
        Row("ReDet + SA³ class-agnostic", f"{SA3} {AGNOSTIC}", published="49.02 / 77.63 / 52.63"),
        Row("ReBiDet", REBIDET, published="49.26 / 77.96 / 52.53"),
        Row("ReBiDet + SA³ class-aware", f"{REBIDET} {SA3}", "ReBiDet", "49.58 / 78.50 / 53.38"),
        Row("ReBiDet + SA³ class-agnostic", f"{REBIDET} {SA3} {AGNOSTIC}", "ReBiDet", "49.07 / 77.84 / 52.11"),
    ]
    return Sweep("SA³ Table 3: the cascade, multi-scale", "redet", rows, MULTI_SCALE, published=SA3_FIGURES)
