"""MMRotate's side of the rows about networks and operators. This runs in MMRotate's own Python."""

import logging
import platform
import statistics
import sys
from collections.abc import Callable

import mmcv
import mmcv.ops
import mmrotate
import torch

from benchmarks.parity import peer
from benchmarks.parity.cases import FULL
from benchmarks.speed import workloads
from benchmarks.speed.their_runs import limit_last_nms, measure, step_0x
from benchmarks.speed.timing import Result, sample, serve


def _network(name: str, small: bool) -> tuple[torch.nn.Module, mmcv.Config, dict]:
    """The shipped model with random weights and calibrated norms, its config, and a batch."""
    case = FULL[name]._replace(depth=18, narrow=True) if small else FULL[name]
    config, size = peer.peer_config(case), workloads.tile_size(small)
    if name == "redet":
        config.model.roi_head.bbox_roi_extractor[0].roi_layer.sampling_ratio = 2  # as ours; it ships an adaptive grid
    logging.disable(logging.INFO)
    torch.manual_seed(0)
    model = peer.build(config)
    model.init_weights()
    model.train()

    norms = [layer for layer in model.modules() if isinstance(layer, torch.nn.BatchNorm2d | torch.nn.BatchNorm3d)]
    momenta = [norm.momentum for norm in norms]
    for norm in norms:
        norm.momentum, norm.training = 1.0, True
    with torch.no_grad():
        model.backbone(peer.as_batch(workloads.noise_tiles(min(workloads.CALIBRATION_SIZE, size), 1), config)["img"])
    for norm, momentum in zip(norms, momenta, strict=True):
        norm.momentum = momentum
    return model, config, peer.as_batch(workloads.noise_tiles(size, 3 if small else 15), config)


def versions() -> Result:
    packages = ", ".join(f"{package.__name__} {package.__version__}" for package in (mmrotate, mmcv, torch))
    return {"text": f"{packages}, Python {platform.python_version()}"}


def predict(model: str, small: bool) -> Result:
    network, _, batch = _network(model, small)
    network.eval()
    limit_last_nms(keep_threshold=False)

    @torch.no_grad()
    def work() -> list:
        return network.simple_test(batch["img"], batch["img_metas"], rescale=True)[0]

    detections = sum(map(len, work()))
    return measure(work) | {"check": f"{detections} detections"}


def train(model: str, small: bool) -> Result:
    network, config, batch = _network(model, small)
    step = step_0x(network.train(), config)
    # Warming up on one object spares most of RetinaNet's serial IoU.
    step(batch | {key: [batch[key][0][:1]] for key in ("gt_bboxes", "gt_labels")})
    return measure(lambda: step(batch)) | {"check": "finite"}


def _operator(work: Callable[[], str]) -> Result:
    checks = []
    seconds = sample(lambda: checks.append(work()), budget=5)
    return {"seconds": statistics.median(seconds), "check": checks[-1]}


def iou(count: int, small: bool) -> Result:
    a, b = (torch.from_numpy(workloads.random_boxes(workloads.box_count(count, small), seed=seed)) for seed in (0, 1))
    return _operator(lambda: f"sum {mmcv.ops.box_iou_rotated(a, b).sum(dtype=torch.float64):.1f}")


def nms(count: int, small: bool) -> Result:
    count = workloads.box_count(count, small)
    boxes, scores = map(torch.from_numpy, (workloads.random_boxes(count), workloads.distinct_scores(count)))
    return _operator(lambda: f"{len(mmcv.ops.nms_rotated(boxes, scores, workloads.NMS_THRESHOLD)[1])} kept")


if __name__ == "__main__":
    serve(sys.argv[1:], versions, predict, train, iou, nms)
