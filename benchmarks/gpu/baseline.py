"""torchvision's Faster R-CNN R50-FPN under autocast. This runs in a Python with PyTorch, and needs no JAX."""

import importlib.util
import sys

import numpy as np

from benchmarks.speed import workloads
from benchmarks.speed.timing import Result, median_seconds, serve

_CLASSES = 16


def baseline(small: bool, batch: int, dtype: str) -> Result:
    """Tiles a second, frozen as ours is, from pixels on the host and with as many boxes into the last NMS."""
    if not importlib.util.find_spec("torchvision"):
        return {"skipped": f"{sys.executable} has no torchvision; name a Python that has with --baseline"}
    import torch
    import torchvision
    from torchvision.models import detection

    if not small and not torch.cuda.is_available():
        return {"skipped": f"the PyTorch of {sys.executable} sees no GPU"}
    device, size, batches = (
        "cuda" if torch.cuda.is_available() else "cpu",
        workloads.tile_size(small),
        1 if small else 10,
    )
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    backbone = detection.backbone_utils.resnet_fpn_backbone(backbone_name="resnet50", weights=None, trainable_layers=3)
    for name, norm in backbone.named_modules():
        if name.endswith("bn3"):
            norm.weight *= 0.1  # or values explode through the frozen norms
    few = {"rpn_post_nms_top_n_test": 20, "box_batch_size_per_image": 16} if small else {}
    model = detection.FasterRCNN(backbone, _CLASSES + 1, min_size=size, max_size=size, **few)
    model.to(device, memory_format=torch.channels_last)
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.SGD(trained, workloads.LEARNING_RATE, 0.9, weight_decay=1e-4)
    autocast = torch.autocast(device, torch.bfloat16, enabled=dtype == "bfloat16")

    tiles = workloads.noise_tiles(size, _CLASSES, batch)
    rects = np.concatenate([tiles.boxes[..., :2] + sign * tiles.boxes[..., 2:4] / 2 for sign in (-1, 1)], axis=-1)
    targets = [
        {"boxes": torch.from_numpy(own).to(device), "labels": torch.from_numpy(labels + 1).long().to(device)}
        for own, labels in zip(rects, tiles.labels, strict=True)
    ]

    def images() -> list:
        return list(torch.from_numpy(tiles.images).to(device).permute(0, 3, 1, 2) / 255)

    def train() -> None:
        for _ in range(batches):
            optimizer.zero_grad()
            with autocast:
                loss = sum(model(images(), targets).values())
            loss.backward()
            torch.nn.utils.clip_grad_norm_(trained, 35.0)
            optimizer.step()
        if not loss.isfinite().item():
            raise FloatingPointError("The baseline's loss is not finite.")

    @torch.inference_mode()
    def predict() -> None:
        for _ in range(batches):
            with autocast:
                [found["boxes"].cpu() for found in model(images())]

    def set_threshold(_layer: object, _inputs: object, outputs: tuple) -> None:
        scores = outputs[0].float().softmax(-1)[:, 1:].flatten()
        model.roi_heads.score_thresh = scores.topk(min(batch * workloads.CANDIDATES, len(scores))).values[-1].item()

    model.eval()
    with model.roi_heads.box_predictor.register_forward_hook(set_threshold):
        predict()
    result = {"versions": f"torchvision {torchvision.__version__}, PyTorch {torch.__version__}"}
    for work in (predict, train):
        model.train(work is train)
        result[work.__name__] = batch * batches / median_seconds(work, 0.1 if small else 10)
    return result


if __name__ == "__main__":
    serve(sys.argv[1:], baseline)
