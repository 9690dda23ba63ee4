"""MMRotate 1.x on the CPU, with the functions of peer.py. This runs in its own Python."""

import copy
from pathlib import Path

import mmrotate
import numpy as np
import torch
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import get_box_tensor
from mmengine import Config
from mmengine.hooks import Hook
from mmengine.model import revert_sync_batchnorm
from mmengine.runner import Runner
from mmengine.structures import InstanceData
from mmrotate.datasets import DOTADataset
from mmrotate.registry import MODELS
from mmrotate.structures import RotatedBoxes
from mmrotate.utils import register_all_modules

from benchmarks.parity import peer_models
from benchmarks.parity.cases import Case, Tiles


def peer_config(case: Case) -> Config:
    config = Config.fromfile(str(Path(mmrotate.__path__[0], ".mim", "configs", case.theirs)))
    peer_models.adapt(config, case)
    config.optim_wrapper.type = "OptimWrapper"  # in float32
    config.optim_wrapper.pop("loss_scale", None)
    if case.narrow:
        config.optim_wrapper.optimizer.lr = min(learning_rate(config), 0.001)
    return config


def learning_rate(config: Config) -> float:
    return config.optim_wrapper.optimizer.lr


def build(config: Config) -> torch.nn.Module:
    register_all_modules()
    return peer_models.for_cpu(revert_sync_batchnorm(MODELS.build(copy.deepcopy(config.model))))


def metadata(config: Config, classes: int) -> dict:
    return {"cfg": config.pretty_text, "dataset_meta": {"classes": DOTADataset.METAINFO["classes"][:classes]}}


def as_batch(tiles: Tiles, config: Config) -> dict:
    """What the loader gives: BGR bytes, which the model normalises."""
    samples = []
    for extent, boxes, labels, valid in zip(*tiles[1:], strict=True):
        shape = tuple(extent.tolist())
        sample = DetDataSample(metainfo={"img_shape": shape, "ori_shape": shape, "scale_factor": (1.0, 1.0)})
        objects = RotatedBoxes(torch.from_numpy(boxes[valid]))
        if not any(step.type == "ConvertBoxType" for step in config.train_pipeline):
            objects = objects.convert_to("qbox")
        sample.gt_instances = InstanceData(bboxes=objects, labels=torch.from_numpy(labels[valid]).long())
        samples.append(sample)
    return {"inputs": list(torch.from_numpy(tiles.images).flip(-1).permute(0, 3, 1, 2)), "data_samples": samples}


def features(model: torch.nn.Module, batch: dict) -> list[torch.Tensor]:
    return model.extract_feat(model.data_preprocessor(copy.deepcopy(batch))["inputs"])


def detect(model: torch.nn.Module, batch: dict) -> list[np.ndarray]:
    data = model.data_preprocessor(copy.deepcopy(batch))
    samples = model.predict(data["inputs"], data["data_samples"], rescale=False)  # Gliding Vertex fails with it.
    found = (sample.pred_instances for sample in samples)
    return [np.c_[get_box_tensor(x.bboxes), x.scores, x.labels] for x in found]


def losses(model: torch.nn.Module, batch: dict) -> dict[str, float]:
    terms = model.parse_losses(model(**model.data_preprocessor(copy.deepcopy(batch), True), mode="loss"))[1]
    return {name: float(value) for name, value in terms.items()}


def train(model: torch.nn.Module, config: Config, batches: list[dict], meta: dict, folder: Path) -> list[dict]:
    """Each step's losses under mmengine's own runner. It writes before.pth, and trained.pth with its logs in it."""
    logged = []

    class Batches(list):
        metainfo = meta["dataset_meta"]

    class Watch(Hook):
        def before_train_epoch(self, runner: Runner) -> None:
            runner.save_checkpoint(str(folder), "before.pth")

        def after_train_iter(self, runner: Runner, batch_idx: int, data_batch: dict, outputs: dict) -> None:
            logged.append({name: float(value) for name, value in outputs.items()})

    model.init_weights = lambda: None
    runner = Runner(
        model,
        str(folder),
        train_dataloader=torch.utils.data.DataLoader(Batches(batches), None, collate_fn=copy.deepcopy),
        train_cfg={"by_epoch": True, "max_epochs": 1},
        optim_wrapper=config.optim_wrapper,
        param_scheduler=config.param_scheduler[:1],  # the warm-up
        default_hooks={"checkpoint": None, "sampler_seed": None},
        custom_hooks=[Watch(), *(hook for hook in config.get("custom_hooks", ()) if hook.type == "EMAHook")],
        log_level="ERROR",
        default_scope="mmrotate",
        cfg=config,
    )
    runner.train()
    runner.save_checkpoint(str(folder), "trained.pth")
    return logged
