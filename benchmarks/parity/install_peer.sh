#!/bin/bash
# Installs MMRotate 0.3.4 for the CPU into a new folder (Linux x86-64, 2 GB). It needs micromamba, and compiles nothing.
#
# The last prebuilt mmcv 1.x needs PyTorch 1.13. So this puts mmcv 1.7.2's Python files over the compiled operators of
# mmcv 2.2.0, which conda-forge builds for PyTorch 2.10.
set -euo pipefail
prefix=${1:?usage: install_peer.sh FOLDER}
[ ! -e "$prefix" ] || { echo "$prefix exists: name a new folder" >&2; exit 1; }
pip() { PIP_ROOT_USER_ACTION=ignore "$prefix/bin/python" -m pip -q "$@"; }

micromamba create -qy -p "$prefix" -c conda-forge python=3.11 'mmcv=2.2.0=cpu_py311*' \
  'pytorch=2.10.0=cpu_mkl*' torchvision numpy=1.26 'setuptools<80' pip
mmcv=$prefix/lib/python3.11/site-packages/mmcv
mv "$mmcv"/_ext.*.so "$prefix/"
pip uninstall -y mmcv mmengine-lite
rm -rf "$mmcv"
pip install numpy==1.26.4 yapf==0.40.1 'opencv-python-headless<4.12' scipy matplotlib pycocotools six terminaltables shapely
# Without --no-deps, pip would start compiling mmcv-full.
MMCV_WITH_OPS=0 pip install --no-deps --no-build-isolation mmcv==1.7.2 mmdet==2.28.2 mmrotate==0.3.4 e2cnn==0.2.3
mv "$prefix"/_ext.*.so "$mmcv/"

"$prefix/bin/python" -W ignore -c '
import torch, mmcv.ops, mmdet, mmrotate, e2cnn
box = torch.tensor([[0., 0., 4., 2., .3]])
assert mmcv.ops.box_iou_rotated(box, box).item() > .999
print(*(f"{m.__name__} {m.__version__}" for m in (torch, mmcv, mmdet, mmrotate, e2cnn)), sep=", ")'
