"""The constraint paper's Table 4: the speed of convergence at each fixed radius.

The paper counts iterations until training is "stable", which it does not define. This counts the steps to a fixed AP50.

python run.py sweep --config=configs/ablations/constraint_table4.py --data=DIR
"""

from jaxrot.configs.ablations._overrides import NO_AUGMENTATION, radii
from jaxrot.sweep import Row, Sweep

ITERATIONS = (
    "1,200,000; 130,000",
    "840,000; 80,000",
    "680,000; 64,000",
    "600,000; 48,000",
    "420,000; 42,000",
    "320,000; 40,000",
)


def get_sweep() -> Sweep:
    rows = [Row(f"α = β = {r}", radii(r, r), published=counts) for r, counts in enumerate(ITERATIONS)]
    return Sweep(
        "Constraint Table 4: convergence",
        "retinanet_constraint",
        rows,
        f"{NO_AUGMENTATION} train.validate_every=1000",
        target_ap50=0.6,
        published="the constraint paper's iterations until training is stable, on DOTA-v1.0; on HRSC2016.",
    )
