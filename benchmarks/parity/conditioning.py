"""Seeded weights under which a model of MMRotate's has signals of a usual size. This runs in its own Python."""

import math
import re
from collections.abc import Callable

import e2cnn.nn
import numpy as np
import torch

from benchmarks.parity.cases import Arrays, Case, seeded_tensors

_OUTPUT = re.compile(r"(?:.*\.)?((?:rpn|fc|retina|odm|rtm)_(?!conv)\w+)(?:\.\d+)?")
# At a spread of 1, a stage would turn each box by several full turns, and rounding would decide what the next sees.
_SMALL_DELTAS = {"rpn_reg": (0.0, 0.2), "fc_reg": (0.0, 0.1)}
_LEARNED = ("weight", "weights", "bias", "running_mean", "running_var")


def learned_shapes(model: torch.nn.Module) -> dict[str, list[int]]:
    """A tensor that layers share is listed once."""
    tensors = [*model.named_parameters(), *model.named_buffers()]
    return {name: list(x.shape) for name, x in tensors if name.rpartition(".")[2] in _LEARNED}


def condition(model: torch.nn.Module, predict: Callable[[], object], case: Case) -> tuple[Arrays, Arrays]:
    """Gives `model` seeded weights, scaled so that each layer's output in `predict` has a spread of 1.

    Output layers are centred too, and class scores lowered until most are below the threshold. At full size,
    the running statistics are the input's, disturbed, and a cascade's deltas are small, as a trained one's are.

    Returns the gains, and the output layers' biases.
    """
    shapes = learned_shapes(model)
    seeded = seeded_tensors(shapes, {})
    gains, biases, statistics = {}, {}, {}
    outputs = {**({} if case.narrow else _SMALL_DELTAS), **case.outputs}

    def scale(name: str, layer: torch.nn.Module, output: torch.Tensor) -> None:
        x = getattr(output, "tensor", output)  # e2cnn wraps its tensors
        key, kind = name + (".weights" if x is not output else ".weight"), _OUTPUT.fullmatch(name)
        if key not in gains:  # A layer that all levels share is fitted on the finest.
            channels = x.transpose(0, 1).flatten(1)
            centred = channels - channels.mean(1, keepdim=True) if kind else channels
            mean, spread = outputs.get(kind and kind[1], (0.0, 1.0))
            gains[key] = np.float32(spread / centred.square().mean().sqrt())
            if kind:
                shift = mean + _class_shift(kind[1], centred * gains[key]) - channels.mean(1) * gains[key]
                biases[name + ".bias"] = seeded[name + ".bias"] + shift.numpy()
        x *= gains[key]
        if name + ".bias" in shapes:
            bias = torch.from_numpy(biases.get(name + ".bias", seeded[name + ".bias"]))
            bias = bias if x is output else layer.bias_expansion @ bias
            x += bias.view(-1, *[1] * (x.ndim - 2))

    def fit(name: str, norm: torch.nn.Module, x: torch.Tensor) -> None:
        variance, mean = torch.var_mean(x.transpose(0, 1).flatten(1), dim=1)
        statistics[name + ".running_mean"] = norm.running_mean.mul_(variance.sqrt()).add_(mean).numpy().copy()
        statistics[name + ".running_var"] = norm.running_var.mul_(variance).numpy().copy()

    hooks, unbiased = [], dict(seeded)
    for name, layer in model.named_modules():
        if isinstance(layer, e2cnn.nn.R2Conv) or len(shapes.get(name + ".weight", ())) > 1:
            hooks.append(layer.register_forward_hook(lambda layer, _, y, name=name: scale(name, layer, y)))
            if name + ".bias" in shapes:
                unbiased[name + ".bias"] = 0 * seeded[name + ".bias"]
        elif not case.narrow and isinstance(layer, torch.nn.modules.batchnorm._BatchNorm):
            hooks.append(layer.register_forward_pre_hook(lambda norm, x, name=name: fit(name, norm, x[0])))
    _load(model, unbiased)
    with torch.no_grad():
        predict()
    for hook in hooks:
        hook.remove()
    _load(model, seeded_tensors(shapes, gains) | biases | statistics)
    return gains, biases


def _class_shift(kind: str, logits: torch.Tensor) -> torch.Tensor:
    """What to add to an output layer's centred `logits` [channels, ...], so that NMS has a usual amount to do."""
    shift = torch.zeros(len(logits))
    if kind == "fc_cls":
        shift[-1] = math.log(len(logits)) + 0.5  # the background
    elif kind in ("retina_cls", "odm_cls", "rtm_cls"):
        shift += math.log(0.05 / 0.95) - logits.flatten().topk(min(1000, logits.numel() // 30)).values[-1]
    return shift


def _load(model: torch.nn.Module, tensors: Arrays) -> None:
    model.load_state_dict({name: torch.from_numpy(value) for name, value in tensors.items()}, strict=False)
    model.train()  # e2cnn expands its filters again only when it enters evaluation mode.
    model.eval()
