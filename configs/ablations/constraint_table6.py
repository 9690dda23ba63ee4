"""The constraint paper's Table 6: its mechanisms on other losses. The rising IoU threshold is that of its Table 1.

For one mechanism at a time, `form=unmodulated` alone leaves the gates, and `schedule=none` alone the modulation.

python run.py sweep --config=configs/ablations/constraint_table6.py --data=DIR
"""

from jaxrot.configs.ablations._overrides import CONSTRAINT_FIGURES, NO_AUGMENTATION, NO_GATES
from jaxrot.sweep import Row, Sweep

PENALTIES = {  # the option, and the published figures without and with the paper's mechanisms
    "MSE": ("mse", "64.6; 81.2", "66.2; 82.2"),
    "MAE": ("l1", "65.0; 80.7", "66.3; 82.6"),
    "Huber": ("huber", "64.7; 83.6", "67.1; 85.2"),
    "Log-cosh": ("log_cosh", "64.7; 83.6", "65.4; 84.8"),
    "Quantile": ("quantile", "64.5; 83.4", "64.7; 84.3"),
}
OVERLAPS = {"IoU": ("65.3", "66.5"), "GIoU": ("66.2", "66.8"), "DIoU": ("66.0", "67.0"), "CIoU": ("65.6", "67.4")}


def get_sweep() -> Sweep:
    rows = []
    for name, (penalty, alone, constrained) in PENALTIES.items():
        loss = f"loss.constraint.penalty={penalty}"
        rows.append(Row(name, f"{loss} loss.constraint.form=unmodulated {NO_GATES}", name, alone))
        rows.append(Row(f"{name} + L_dm + G4", loss, name, constrained))
    for name, (alone, constrained) in OVERLAPS.items():
        loss = f"model.retinanet.task=horizontal model.retinanet.anchors=H loss.name={name.lower()}"
        rows.append(Row(name, loss, name, alone))
        rows.append(Row(f"{name} + rising threshold", f"{loss} loss.gates.schedule=overlap", name, constrained))
    published = f"{CONSTRAINT_FIGURES} A baseline's figure is the printed result minus the printed gain."
    return Sweep("Constraint Table 6: other losses", "retinanet_constraint", rows, NO_AUGMENTATION, published=published)
