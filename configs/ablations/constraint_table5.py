"""The constraint paper's Table 5: the schedules by which the radii shrink.

python run.py sweep --config=configs/ablations/constraint_table5.py --data=DIR
"""

from jaxrot.configs.ablations._overrides import CONSTRAINT_FIGURES, NO_AUGMENTATION
from jaxrot.sweep import Row, Sweep


def get_sweep() -> Sweep:
    figures = {"G0": "66.1; 84.2", "G1": "66.3; 84.9", "G2": "67.4; 85.5", "G3": "67.6; 85.7", "G4": "67.9; 86.2"}
    rows = [Row(name, f"loss.gates.schedule={name}", published=figure) for name, figure in figures.items()]
    return Sweep(
        "Constraint Table 5: schedules", "retinanet_constraint", rows, NO_AUGMENTATION, published=CONSTRAINT_FIGURES
    )
