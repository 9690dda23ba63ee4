"""The SA³ paper's Table 7: the EAS loss on ReBiDet, at three scales with rotation.

python run.py sweep --config=configs/ablations/sa3_table7.py --data=DIR
"""

from jaxrot.configs.ablations._overrides import EAS, MULTI_SCALE, REBIDET, SA3, SA3_FIGURES
from jaxrot.sweep import Row, Sweep


def get_sweep() -> Sweep:
    rows = [
        Row("ReBiDet", published="49.26 / 77.96 / 52.53"),
        Row("+ SA³", SA3, published="49.58 / 78.50 / 53.38"),
        Row("+ SA³ + EAS", f"{SA3} {EAS}", "+ SA³", "50.13 / 78.85 / 53.26"),
    ]
    return Sweep(
        "SA³ Table 7: EAS on ReBiDet, multi-scale", "redet", rows, f"{REBIDET} {MULTI_SCALE}", published=SA3_FIGURES
    )
