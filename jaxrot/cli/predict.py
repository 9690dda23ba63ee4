"""`predict`: detect objects in images of any size."""

import argparse
import logging
from pathlib import Path

from data_pipeline.errors import InputError
from jaxrot.cli import options

logger = logging.getLogger(__name__)

FORMATS = ("dota", "geojson", "png")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", type=Path, metavar="IMAGE_OR_FOLDER")
    options.add_model(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="where the results go")
    parser.add_argument(
        "--format",
        type=_formats,
        default=(),
        metavar=",".join(FORMATS),
        help="which files to write (default: dota and png, and geojson for georeferenced images)",
    )
    parser.add_argument(
        "--picture-score", type=float, metavar="S", help="pictures show scores from this up (default: 0.3)"
    )
    options.add_hosts(parser)
    parser.epilog = (
        "Useful overrides: --config.predict.score_threshold=0.3, --config.predict.views=flips (or turns, all), "
        "--config.predict.zooms=0.5,1,1.5"
    )


def _formats(text: str) -> tuple[str, ...]:
    formats = tuple(word.strip().lower() for word in text.split(","))
    if not set(formats) <= set(FORMATS):
        raise argparse.ArgumentTypeError(f"{text!r} is not a comma-separated list of {', '.join(FORMATS)}")
    return formats


def run(args: argparse.Namespace) -> None:
    from jaxrot.inference.drawing import READABLE_SCORE
    from jaxrot.inference.finding import find_images
    from jaxrot.inference.loading import load_for, read_config
    from jaxrot.outputs import Outputs
    from jaxrot.outputs.places import check_out

    read_config(args.workdir, args.overrides, args.trust_code)
    check_out(args.out)
    inputs = find_images(args.inputs, args.out)
    options.connect_hosts(args)
    for warning in inputs.warnings():
        logger.warning("%s", warning)

    from jaxrot.inference.files import predict_files
    from jaxrot.inference.hosts import leave

    detector, origin = load_for("predict", args.workdir, args.step, args.overrides, args.trust_code)
    outputs = Outputs(args.out, origin)
    picture_score = READABLE_SCORE if args.picture_score is None else args.picture_score
    try:
        predict_files(detector, inputs.images, outputs, args.format, picture_score)
    except InputError:
        leave()
        raise
