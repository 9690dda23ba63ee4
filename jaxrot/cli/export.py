"""`export`: write a small folder that holds only what prediction needs."""

import argparse
from pathlib import Path

from jaxrot.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="the folder to write")
    parser.add_argument(
        "--format",
        type=str.lower,
        choices=("safetensors", "onnx"),
        default="safetensors",
        help="safetensors (the default) is run and fine-tuned by JAX; onnx is run by onnxruntime, without JAX",
    )


def run(args: argparse.Namespace) -> None:
    from jaxrot.inference.exporting import export
    from jaxrot.outputs.places import check_out

    check_out(args.out)
    export(args.workdir, args.out, args.step, args.overrides, args.trust_code, onnx=args.format == "onnx")
