#!/bin/bash
# Installs MMRotate 0.3.4 for the CPU into a new folder (Linux x86-64, 2 GB), or with `1.x` MMRotate 1.0.0rc1, which has
# RTMDet-R. It needs micromamba, and compiles nothing: both run on the operators of mmcv 2.2.0, which conda-forge builds
# for PyTorch 2.10.
set -euo pipefail
prefix=${1:?usage: install_peer.sh FOLDER [1.x]}
line=${2:-0.x}
[[ $line == [01].x ]] || { echo "$line is no line of MMRotate: give 0.x or 1.x" >&2; exit 1; }
[ ! -e "$prefix" ] || { echo "$prefix exists: name a new folder" >&2; exit 1; }
pip() { PIP_ROOT_USER_ACTION=ignore "$prefix/bin/python" -m pip -q "$@"; }

micromamba create -qy -p "$prefix" -c conda-forge python=3.11 'mmcv=2.2.0=cpu_py311*' \
  'pytorch=2.10.0=cpu_mkl*' torchvision numpy=1.26 'setuptools<80' pip
packages=$prefix/lib/python3.11/site-packages
pip install numpy==1.26.4 'opencv-python-headless<4.12' scipy matplotlib pycocotools six terminaltables shapely tqdm
if [ "$line" = 1.x ]; then
  pip install --no-deps mmdet==3.0.0 mmrotate==1.0.0rc1 e2cnn==0.2.3
  # Both were released before mmcv 2.1, and one import was written for Python 3.9.
  sed -i "s/^mmcv_maximum_version = .*/mmcv_maximum_version = '2.3.0'/" "$packages"/{mmdet,mmrotate}/__init__.py
  sed -i 's/^from collections import Sequence/from collections.abc import Sequence/' \
    "$packages/mmrotate/models/detectors/refine_single_stage.py"
else
  # The last prebuilt mmcv 1.x needs PyTorch 1.13, so mmcv 1.7.2's Python files are put over the newer operators.
  mv "$packages"/mmcv/_ext.*.so "$prefix/"
  pip uninstall -y mmcv mmengine-lite
  rm -rf "$packages/mmcv"
  pip install yapf==0.40.1
  # Without --no-deps, pip would start compiling mmcv-full.
  MMCV_WITH_OPS=0 pip install --no-deps --no-build-isolation mmcv==1.7.2 mmdet==2.28.2 mmrotate==0.3.4 e2cnn==0.2.3
  mv "$prefix"/_ext.*.so "$packages/mmcv/"
fi

"$prefix/bin/python" -W ignore -c '
import torch, mmcv.ops, mmdet, mmrotate, e2cnn
box = torch.tensor([[0., 0., 4., 2., .3]])
assert mmcv.ops.box_iou_rotated(box, box).item() > .999
print(*(f"{m.__name__} {m.__version__}" for m in (torch, mmcv, mmdet, mmrotate, e2cnn)), sep=", ")'
