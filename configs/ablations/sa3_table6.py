"""The SA³ paper's Table 6: the EAS loss on ReDet, at three scales with rotation.

python run.py sweep --config=configs/ablations/sa3_table6.py --data=DIR
"""

from jaxrot.configs.ablations._overrides import EAS, MULTI_SCALE, SA3, SA3_FIGURES
from jaxrot.sweep import Row, Sweep


def get_sweep() -> Sweep:
    rows = [
        Row("ReDet", published="48.13 / 76.95 / 50.99"),
        Row("+ SA³", SA3, published="49.38 / 77.95 / 52.66"),
        Row("+ SA³ + EAS", f"{SA3} {EAS}", "+ SA³", "49.74 / 78.20 / 52.82"),
    ]
    return Sweep("SA³ Table 6: EAS on ReDet, multi-scale", "redet", rows, MULTI_SCALE, published=SA3_FIGURES)
