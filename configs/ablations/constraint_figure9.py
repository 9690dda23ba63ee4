"""The constraint paper's Figure 9: each gate alone, at radii of 1 to 5 pixels.

python run.py sweep --config=configs/ablations/constraint_figure9.py --data=DIR
"""

from jaxrot.configs.ablations._overrides import NO_AUGMENTATION, radii
from jaxrot.sweep import Row, Sweep


def get_sweep() -> Sweep:
    rows = [
        Row("No gates", radii(0, 0)),
        *(Row(f"α = {a}", radii(a, 0), published="+3.5" if a == 2 else "") for a in range(1, 6)),
        *(Row(f"β = {b}", radii(0, b), published="+3.2" if b == 3 else "") for b in range(1, 6)),
    ]
    published = "the constraint paper's best gain in AP50 from each gate, on DOTA-v1.0 val."
    return Sweep("Constraint Figure 9: one gate", "retinanet_constraint", rows, NO_AUGMENTATION, published=published)
