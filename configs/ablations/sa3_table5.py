"""The SA³ paper's Table 5: the EAS loss on ReBiDet + SA³, at one scale.

python run.py sweep --config=configs/ablations/sa3_table5.py --data=DIR
"""

from jaxrot.configs.ablations._overrides import AGNOSTIC, EAS, REBIDET, SA3, SA3_FIGURES
from jaxrot.sweep import Row, Sweep


def get_sweep() -> Sweep:
    rows = [
        Row("Class-aware", published="41.32 / 70.16 / 42.94"),
        Row("Class-aware + EAS", EAS, published="42.95 / 71.28 / 44.33"),
        Row("Class-agnostic", AGNOSTIC, published="42.48 / 71.21 / 44.13"),
        Row("Class-agnostic + EAS", f"{AGNOSTIC} {EAS}", "Class-agnostic", "42.83 / 70.59 / 44.93"),
    ]
    return Sweep("SA³ Table 5: EAS on ReBiDet + SA³", "redet", rows, f"{REBIDET} {SA3}", published=SA3_FIGURES)
