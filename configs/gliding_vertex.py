"""Gliding Vertex (Xu et al., TPAMI 2021) on DOTA-v1.0, by MMRotate's recipe: ResNet-50, 12 epochs of SGD at batch 2.

python run.py --config=configs/gliding_vertex.py
"""

from ml_collections import ConfigDict

from jaxrot.config.schema import default_config
from jaxrot.configs.variants import apply_variant


def get_config(variant: str = "") -> ConfigDict:
    config = default_config()
    config.data.update(name="dota-v1.0", tile=(1024, 1024), gap=200, scales=(1.0,))
    config.model.kind = "gliding_vertex"
    config.model.backbone.update(steerable=False, depth=50, weights="hf://timm/resnet50.a1_in1k")
    config.loss.name = "smooth_l1"
    config.train.update(epochs=12.0, batch_size=2, optimizer="sgd", base_learning_rate=0.005, base_batch_size=2)
    return apply_variant(config, variant)
