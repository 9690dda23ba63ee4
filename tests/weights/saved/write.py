"""Writes the .pth files in this folder with PyTorch itself: `python write.py NAME [--stream]`.

Any PyTorch from 1.1 on will do. `--stream` asks a version from 1.6 on for the format of before.
"""

import sys
from collections import OrderedDict

import numpy as np
import torch

grid = torch.arange(24.0).reshape(2, 3, 4)
state = torch.nn.BatchNorm2d(2).state_dict()
state["whole"] = grid
state["view"] = grid[1, :, 1::2].t()
state["repeated"] = torch.tensor([1.5, -2.0]).expand(3, 2)
state["empty"] = torch.zeros(0, 3)
state["parameter"] = torch.nn.Parameter(torch.tensor([0.25]))
for kind in ("float16", "float64", "int8", "int16", "int32", "int64", "bfloat16"):
    if hasattr(torch, kind):
        state[kind] = torch.tensor([-3.0, 100.0]).to(getattr(torch, kind))
state["uint8"] = torch.tensor([200], dtype=torch.uint8)

prefixed = OrderedDict(("module." + name, value) for name, value in state.items())
prefixed._metadata = state._metadata
saved = {
    "meta": {"CLASSES": ("ship", "\u8239"), "hook_msgs": {"best_score": np.float64(0.9)}},
    "state_dict": prefixed,
    "optimizer": {"state": {0: {"momentum_buffer": torch.ones(5)}}, "param_groups": [{"lr": 0.01}]},
}
torch.save(saved, sys.argv[1], **({"_use_new_zipfile_serialization": False} if "--stream" in sys.argv else {}))
