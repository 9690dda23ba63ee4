"""Writes a checkpoint with mmengine's own runner, after two steps on one weight: `python write_mmengine.py NAME`."""

import sys
import tempfile

import torch
from mmengine import Config
from mmengine.model import BaseModel
from mmengine.runner import Runner


class Model(BaseModel):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.tensor([8.0]))

    def forward(self, inputs, mode):
        return {"loss": self.weight.sum()}


class Inputs(list):
    metainfo = Config({"classes": ("ship",), "palette": [(0, 0, 255)]})._cfg_dict


with tempfile.TemporaryDirectory() as folder:
    runner = Runner(
        Model(),
        folder,
        train_dataloader=torch.utils.data.DataLoader(Inputs([{"inputs": 0}] * 2)),
        train_cfg={"by_epoch": True, "max_epochs": 1},
        optim_wrapper={"optimizer": {"type": "SGD", "lr": 2.0}},
        param_scheduler={"type": "MultiStepLR", "milestones": [5]},
        default_hooks={"checkpoint": None},
        custom_hooks=[{"type": "EMAHook", "momentum": 0.25}],
        cfg={"model": {"type": "mmdet.Model"}},
        log_level="ERROR",
    )
    runner.train()
    runner.save_checkpoint(".", sys.argv[1])
