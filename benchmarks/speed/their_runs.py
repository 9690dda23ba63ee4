"""Running and timing either line of MMRotate. This runs in its own Python."""

import copy
import inspect
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import mmcv._ext
import torch

from benchmarks.speed import workloads
from benchmarks.speed.timing import Result, sample


def measure(
    work: Callable[[], object],
    take: Callable[[Callable], list[float]] = sample,
    clock: Callable[[], float] = time.perf_counter,
) -> Result:
    """The seconds of a call, and those of them outside mmcv's compiled operators, which use one core of a CPU.

    `take` times some calls by `clock`.
    """
    inside: list[float] = []

    def clocked(operator: Callable) -> Callable:
        def call(*arguments: Any, **keywords: Any) -> Any:
            start = clock()
            result = operator(*arguments, **keywords)
            inside[-1] += clock() - start
            return result

        return call

    def counted() -> None:
        inside.append(0.0)
        work()

    operators = dict(inspect.getmembers(mmcv._ext, inspect.isbuiltin))
    vars(mmcv._ext).update({name: clocked(operator) for name, operator in operators.items()})
    seconds = take(counted)
    vars(mmcv._ext).update(operators)
    outside = [whole - part for whole, part in zip(seconds, inside, strict=True)]
    return {"seconds": statistics.median(seconds), "outside_ops": statistics.median(outside)}


def limit_last_nms(keep_threshold: bool) -> None:
    """Gives the last NMS only the best `CANDIDATES` scores, as ours gets. Random weights may pass it any number."""

    def limited(nms: Callable) -> Callable:
        def call(boxes: torch.Tensor, scores: torch.Tensor, threshold: float, *rest: Any, **keywords: Any) -> Any:
            flat = scores[:, :-1].flatten()
            least = flat.topk(min(workloads.CANDIDATES + 1, len(flat))).values[-1].item()
            return nms(boxes, scores, max(least, threshold * keep_threshold), *rest, **keywords)

        return call

    for name, module in list(sys.modules.items()):
        if name.startswith("mmrotate.models.") and "multiclass_nms_rotated" in vars(module):
            module.multiclass_nms_rotated = limited(module.multiclass_nms_rotated)

    # In 1.x, a one-stage head's NMS is MMDetection's.
    head = sys.modules["mmdet.models.dense_heads.base_dense_head"].BaseDenseHead
    if finish := getattr(head, "_bbox_post_process", None):
        head._bbox_post_process = lambda self, results, **keywords: finish(
            self, results[results.scores.argsort(descending=True)[: workloads.CANDIDATES]], **keywords
        )


def step_0x(model: torch.nn.Module, config: Any) -> Callable[[dict], None]:
    """A training step of MMRotate 0.3, with the config's optimiser."""
    from mmcv.runner import build_optimizer

    optimizer = build_optimizer(model, dict(config.optimizer, lr=workloads.LEARNING_RATE))
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]

    def step(batch: dict) -> None:
        optimizer.zero_grad()
        model.train_step(batch, optimizer)["loss"].backward()
        torch.nn.utils.clip_grad_norm_(trained, **config.optimizer_config.grad_clip, error_if_nonfinite=True)
        optimizer.step()

    return step


def step_1x(model: torch.nn.Module, config: Any) -> Callable[[dict], None]:
    """The same of 1.x."""
    from mmengine.optim import build_optim_wrapper

    optimizer = build_optim_wrapper(model, config.optim_wrapper)
    return lambda batch: model.train_step(copy.deepcopy(batch), optimizer)
