"""`predict`: detect objects in images of any size."""

import argparse
import logging
from contextlib import suppress
from pathlib import Path

from data_pipeline.errors import InputError
from jaxrot.cli import options
from jaxrot.inference.formats import FORMATS

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", type=Path, metavar="IMAGE_OR_FOLDER")
    options.add_model(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="where the results go")
    parser.add_argument(
        "--format",
        type=_formats,
        default=(),
        metavar="NAME,...",
        help=f"which files to write, of {', '.join(FORMATS)} "
        "(default: dota, png and counts, and geojson for georeferenced images)",
    )
    parser.add_argument(
        "--min-score",
        type=_min_score,
        metavar="S|best",
        help="keep the detections from this score up, or from each class's best cut in validation "
        "(default: best, except that dota and geojson keep all)",
    )
    parser.add_argument("--picture-score", type=float, metavar="S", help="the same, for pictures alone")
    parser.add_argument(
        "--aoi", type=Path, metavar="FILE", help="look only within its polygons: GeoJSON, a Shapefile or a GeoPackage"
    )
    options.add_hosts(parser)
    parser.epilog = "Useful overrides: --config.predict.views=flips (or turns, all), --config.predict.zooms=0.5,1,1.5"


def _formats(text: str) -> tuple[str, ...]:
    formats = tuple(word.strip().lower() for word in text.split(","))
    if not set(formats) <= set(FORMATS):
        raise argparse.ArgumentTypeError(f"{text!r} is not a comma-separated list of {', '.join(FORMATS)}")
    return formats


def _min_score(text: str) -> float | str:
    if text.strip().lower() == "best":
        return "best"
    with suppress(ValueError):
        if 0 <= float(text) <= 1:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is neither a score from 0 to 1 nor 'best'")


def run(args: argparse.Namespace) -> None:
    from jaxrot.checkpoints.workdir import Workdir
    from jaxrot.inference.areas import check_aoi
    from jaxrot.inference.finding import find_images
    from jaxrot.inference.loading import load_for, read_config
    from jaxrot.outputs import Outputs
    from jaxrot.outputs.places import check_out

    read_config(args.workdir, args.overrides, args.trust_code)
    check_out(args.out)
    inputs = find_images(args.inputs, args.out)
    if args.aoi:
        check_aoi(args.aoi, inputs.images)
    options.connect_hosts(args)
    for warning in inputs.warnings():
        logger.warning("%s", warning)

    from jaxrot.inference.files import predict_files
    from jaxrot.inference.formats.contents import Request
    from jaxrot.inference.hosts import leave

    detector, origin = load_for("predict", args.workdir, args.step, args.overrides, args.trust_code)
    outputs = Outputs(args.out, origin)
    request = Request(args.format, args.min_score, args.picture_score, args.aoi)
    try:
        predict_files(detector, inputs.images, outputs, request, Workdir(args.workdir).trained_on())
    except InputError:
        leave()
        raise
