"""The two-stage models and the datasets' schedules. Each function changes a config in place."""

from ml_collections import ConfigDict

RERESNET_50 = "weights/re_resnet50_c8_batch256-25b16846.pth"
RESNET_50 = "hf://timm/resnet50.a1_in1k"


def redet(config: ConfigDict) -> None:
    """ReResNet-50, ReFPN and two RoI stages (Han et al., CVPR 2021), which are the schema's defaults."""
    config.model.backbone.weights = RERESNET_50


def rebidet(config: ConfigDict) -> None:
    """ReDet with ReBiFPN, anchor ratios by K-means and the DPRL sampler: our reconstruction of ReBiDet."""
    redet(config)
    config.model.pyramid.passes = 1
    config.model.rpn.ratios = ()
    config.model.roi.sampler = "dprl"


def rebidet_sa3_eas(config: ConfigDict) -> None:
    """ReBiDet with the class-aware SA³ cascade and the EAS loss."""
    rebidet(config)
    config.model.roi.stages = 3
    config.loss.name = "eas"


def plain_resnet(config: ConfigDict) -> None:
    """An ordinary ResNet-50 and FPN."""
    config.model.backbone.steerable = False
    config.model.backbone.weights = RESNET_50


def tiny_objects(config: ConfigDict) -> None:
    """Adds 16-pixel anchors: DOTA-v1.5's smallest objects cannot reach an IoU of 0.3 with those of 32."""
    config.model.rpn.scales = (4.0, 8.0)


def multi_scale(config: ConfigDict) -> None:
    """Tiles at three scales that overlap by 500 pixels, turned at random."""
    config.data.scales = (0.5, 1.0, 1.5)
    config.data.gap = 500
    config.augment.rotate = 0.5
    config.augment.min_side = 5.0


def untiled_36_epochs(config: ConfigDict, name: str, tile: tuple[int, int]) -> None:
    """Whole images resized to fit `tile`, on the "3x" schedule."""
    config.data.name = name
    config.data.fit = True
    config.data.tile = tile
    config.train.epochs = 36.0
    config.train.decay_at = (24 / 36, 33 / 36)


def hrsc2016(config: ConfigDict) -> None:
    """HRSC2016 as ReDet trains on it: fitted into 800 × 512, with left-right flips and tighter angle targets."""
    untiled_36_epochs(config, "hrsc2016", (512, 800))
    config.data.protocol = "hrsc2016"
    config.augment.flips = (0.5, 0.0, 0.0)
    config.train.base_batch_size = 2
    for stage in (config.model.roi.stage1, config.model.roi.stage2, config.model.roi.stage3):
        stage.stds = (*stage.stds[:4], stage.stds[4] / 10)
