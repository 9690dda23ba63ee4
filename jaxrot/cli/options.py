"""The flags that several commands share."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from data_pipeline.errors import InputError

_OVERRIDE = "--config."
_OVERRIDE_FLAG = "--config.KEY"


def add_config(parser: argparse.ArgumentParser, *, required: bool = True) -> None:
    """`args.config` and `args.overrides`, the two arguments of `load_config`."""
    parser.add_argument(
        "--config",
        required=required,
        metavar="FILE[:VARIANT]",
        help="a config file or a shipped config's name, with :demo, :cpu or :submit for a variant of it",
    )
    add_overrides(parser)


def add_overrides(parser: argparse.ArgumentParser, example: str = "train.steps=500") -> None:
    """`args.overrides`: a list of "KEY=VALUE", one for each `--config.KEY=VALUE`."""
    parser.add_argument(
        _OVERRIDE_FLAG,
        dest="overrides",
        action="append",
        default=[],
        metavar="VALUE",
        help=f"set a config key, as in --config.{example}; may be repeated",
    )


def parse(parser: argparse.ArgumentParser, words: Sequence[str]) -> argparse.Namespace:
    """`parser.parse_args`, for a command line in which the name of a flag may hold any config key."""
    rewritten = []
    remaining = iter(words)
    for word in remaining:
        if word.startswith(_OVERRIDE) and parser.get_default("overrides") is not None:
            if "=" not in word:
                value = next(remaining, "--")
                if value.startswith("--"):
                    parser.error(f"{word} needs a value: write {word}=VALUE")
                word = f"{word}={value}"
            word = f"{_OVERRIDE_FLAG}={word.removeprefix(_OVERRIDE)}"
        rewritten.append(word)
    args = parser.parse_intermixed_args(rewritten)
    for name, given in vars(args).items():
        if isinstance(given, Path):  # Shells leave the tilde in --flag=~/folder as it is.
            setattr(args, name, given.expanduser())
    return args


def add_model(parser: argparse.ArgumentParser) -> None:
    """`args.workdir`, `args.step`, `args.overrides` and `args.trust_code`, the arguments of `jaxrot.load`."""
    parser.add_argument(
        "--workdir", type=Path, required=True, metavar="DIR", help="what train, convert or export wrote"
    )
    parser.add_argument("--step", type=checkpoint_step, metavar="N|best", help="the checkpoint (default: the latest)")
    add_overrides(parser)
    add_trust(parser)


def add_trust(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--trust-code", action="store_true", help="run the Python code that the work directory keeps or names"
    )


def checkpoint_step(text: str) -> int | str:
    """The `type` of a --step flag: a step number or "best"."""
    if text != "best" and not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is neither a step number nor 'best'")
    return text if text == "best" else int(text)


def add_hosts(parser: argparse.ArgumentParser) -> None:
    """The flags that `connect_hosts` reads."""
    group = parser.add_argument_group("several hosts", "Start the same command once per process.")
    group.add_argument("--coordinator", metavar="HOST:PORT", help="where process 0 listens")
    group.add_argument("--process-count", type=int, metavar="N", help="how many processes there are")
    group.add_argument("--process-id", type=int, metavar="I", help="which one this is, from 0")
    group.add_argument(
        "--slurm", action="store_true", help="take those three from Slurm: one task a GPU, or one a node"
    )
    group.add_argument(
        "--peer-timeout",
        type=int,
        default=100,
        metavar="SECONDS",
        help="exit with an error when another process has been silent for this long (default: %(default)s)",
    )


def spans_hosts(args: argparse.Namespace) -> bool:
    """Whether this process has joined others."""
    return getattr(args, "connected", False)


def connect_hosts(args: argparse.Namespace) -> None:
    """Joins the other processes, if the flags of `add_hosts` ask for it. Call it before anything uses JAX."""
    given = [value is not None for value in (args.coordinator, args.process_count, args.process_id)]
    if not args.slurm and not any(given):
        return
    if not args.slurm and not all(given):
        raise InputError("--coordinator, --process-count and --process-id go together. Give all three, or --slurm.")

    from jaxrot.devices import hosts

    hosts.connect(args.coordinator, args.process_count, args.process_id, slurm=args.slurm, timeout=args.peer_timeout)
    args.connected = True
