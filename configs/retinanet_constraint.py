"""RetinaNet-R with the constraint loss on DOTA-v1.0: ResNet-50, Eq. 9, schedule G4 and the paper's augmentation.

python run.py --config=configs/retinanet_constraint.py
"""

from ml_collections import ConfigDict

from jaxrot.config.schema import default_config
from jaxrot.configs.variants import apply_variant

MERGE_NMS = {  # RotationDetection's thresholds between tiles; its other classes take 0.3
    0.2: ("small-vehicle", "ship", "storage-tank", "helicopter"),
    0.1: ("large-vehicle", "roundabout", "swimming-pool"),
    0.0001: ("bridge", "harbor"),
}


def get_config(variant: str = "") -> ConfigDict:
    config = default_config()
    config.data.update(name="dota-v1.0", tile=(800, 800), gap=200, oversample=0.05)
    config.data.scales = (800 / 600,)  # tiles of 600 pixels, enlarged
    config.augment.update(rotate=0.5, grey=0.1, swap_channels=0.1)

    # RotationDetection's RetinaNet-R.
    config.model.kind = "retinanet"
    config.model.backbone.update(steerable=False, depth=50, weights="hf://timm/resnet50.a1_in1k")
    config.model.pyramid.update(first_level=3, extra_levels="on_pyramid", upsample="bilinear")
    config.model.retinanet.update(anchors="R", rescue=False, project=False, candidates=10_000)
    config.loss.update(name="constraint", beta=1 / 9, coder="opencv")  # the coder is that of the paper's baselines

    # The paper counts 20,673 steps an epoch, one for each tile, so we take its learning rate to be that for one image.
    config.train.update(epochs=30.0, batch_size=8, optimizer="sgd", base_learning_rate=5e-4, base_batch_size=1)
    config.train.update(clip_norm=10.0, bias_gradient_factor=2.0)
    config.train.update(decay_at=(12 / 13,), warmup_share=0.25 / 13, warmup_start=0.1)

    config.predict.update(nms=0.3, merge_nms=0.3, candidates=20_000)
    config.predict.merge_nms_by_class = tuple((name, iou) for iou, names in MERGE_NMS.items() for name in names)
    return apply_variant(config, variant)
