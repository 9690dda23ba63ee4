"""`predict`: detect objects in images of any size."""

import argparse
from pathlib import Path

from jaxrot.cli import trained

FORMATS = ("dota", "geojson", "png")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", type=Path, metavar="IMAGE_OR_FOLDER")
    trained.add_model(parser)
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
    from jaxrot.inference.files import find_images, predict_files
    from jaxrot.inference.loading import load, read_config

    read_config(args.workdir, args.overrides)
    trained.check_out(args.out)
    images = find_images(args.inputs, args.out)

    detector = load(args.workdir, args.step, args.overrides)
    picture_score = READABLE_SCORE if args.picture_score is None else args.picture_score
    predict_files(detector, images, args.out, args.format, picture_score)
