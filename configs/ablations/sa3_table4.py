"""The SA³ paper's Table 4: the EAS loss on ReDet, at one scale.

python run.py sweep --config=configs/ablations/sa3_table4.py --data=DIR
"""

from jaxrot.configs.ablations._overrides import AGNOSTIC, EAS, SA3, SA3_FIGURES
from jaxrot.sweep import Row, Sweep


def get_sweep() -> Sweep:
    rows = [
        Row("ReDet", published="41.00 / 68.02 / 42.10"),
        Row("+ EAS", EAS, published="41.27 / 68.62 / 42.28"),
        Row("+ SA³ class-aware", SA3, published="41.23 / 68.94 / 42.94"),
        Row("+ SA³ class-aware + EAS", f"{SA3} {EAS}", "+ SA³ class-aware", "42.34 / 70.04 / 44.54"),
        Row("+ SA³ class-agnostic", f"{SA3} {AGNOSTIC}", published="41.91 / 69.30 / 44.48"),
        Row("+ SA³ class-agnostic + EAS", f"{SA3} {AGNOSTIC} {EAS}", "+ SA³ class-agnostic", "42.32 / 68.91 / 44.81"),
    ]
    return Sweep("SA³ Table 4: EAS on ReDet", "redet", rows, published=SA3_FIGURES)
