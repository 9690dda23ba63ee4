"""The SA³ paper's Table 1: ReBiDet with KFIoU, at one scale and at three.

python run.py sweep --config=configs/ablations/sa3_table1.py --data=DIR
"""

from jaxrot.configs.ablations._overrides import MULTI_SCALE, REBIDET, SA3_FIGURES
from jaxrot.sweep import Row, Sweep

# The paper does not give its settings. These are those of MMRotate's RoI Transformer.
KFIOU = "loss.name=kfiou loss.kfiou.transform=log loss.weight=0.5 loss.beta=0.1111"


def get_sweep() -> Sweep:
    rows = [
        Row("ReBiDet", published="41.15 / 69.48 / 42.54"),
        Row("+ KFIoU", KFIOU, published="36.70 / 68.40 / 33.62"),
        Row("Multi-scale", MULTI_SCALE, published="49.26 / 77.96 / 52.53"),
        Row("Multi-scale + KFIoU", f"{MULTI_SCALE} {KFIOU}", "Multi-scale", "46.09 / 77.06 / 48.14"),
    ]
    return Sweep("SA³ Table 1: KFIoU", "redet", rows, REBIDET, published=SA3_FIGURES)
