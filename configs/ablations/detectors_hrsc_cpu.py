"""Every shipped detector on HRSC2016, from scratch and with the same few minutes of a CPU.

python run.py sweep --config=configs/ablations/detectors_hrsc_cpu.py --data=DIR
"""

from jaxrot.sweep import Row, Sweep

DATA = "data.name=hrsc2016 data.protocol=hrsc2016-redet"
# The minutes hold set-up and evaluation too. So there is no tile store, one scoring, and no second program to compile.
TIME = "train.minutes=3 data.memory_gb=4 train.validate_every=0 predict.room=1"


def get_sweep() -> Sweep:
    rows = [
        Row("auto"),
        Row("auto:fast", base="auto:fast"),
        Row("ReBiDet + SA³ + EAS", base="rebidet_sa3_eas_hrsc:cpu"),
        Row("RetinaNet, constraint loss", base="retinanet_constraint_hrsc:cpu"),
        Row("ReDet", base="redet:cpu_fit"),
        Row("RoI Transformer", base="roi_transformer:cpu_fit"),
        Row("Oriented R-CNN", base="oriented_rcnn:cpu_fit"),
        Row("Gliding Vertex", base="gliding_vertex:cpu_fit"),
        Row("S²A-Net", base="s2anet:cpu_fit"),
        Row("R3Det", base="r3det:cpu_fit"),
        Row("CSL", base="csl:cpu_fit"),
        Row("RTMDet-R head on ReResNet", base="rtmdet_r:cpu_fit"),
    ]
    return Sweep("Detectors on HRSC2016 at equal time", "auto", rows, f"{DATA} {TIME}", seeds=(0,))
