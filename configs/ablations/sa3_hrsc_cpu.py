"""The SA³ paper's claims on HRSC2016, at a size that a CPU trains in minutes. Each row adds one thing.

python run.py sweep --config=configs/ablations/sa3_hrsc_cpu.py --data=DIR
"""

from jaxrot.configs.ablations._overrides import EAS, REDET, SA3, SA3_FIGURES
from jaxrot.sweep import Row, Sweep


def get_sweep() -> Sweep:
    rows = [
        Row("ReDet", REDET, published="41.00 / 68.02 / 42.10"),
        Row("+ SA³", f"{REDET} {SA3}", published="41.23 / 68.94 / 42.94"),
        Row("+ SA³ + EAS", f"{REDET} {SA3} {EAS}", "+ SA³", "42.34 / 70.04 / 44.54"),
        Row("+ SA³ + EAS, exact IoU", f"{REDET} {SA3} {EAS} loss.eas.overlap=exact", "+ SA³ + EAS"),
        Row("ReBiDet + SA³ + EAS", against="ReDet", published="42.95 / 71.28 / 44.33"),
    ]
    schedule = "train.steps=2000 train.validate_every=500"
    return Sweep("SA³ and EAS on HRSC2016", "rebidet_sa3_eas_hrsc:cpu", rows, schedule, published=SA3_FIGURES)
