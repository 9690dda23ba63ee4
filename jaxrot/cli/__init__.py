"""The command line. Each command is a module here with `add_arguments(parser)` and `run(args)`."""

import argparse
import errno
import importlib
import io
import os
import signal
import sys
import traceback
from collections.abc import Sequence

from data_pipeline.errors import InputError
from jaxrot.cli import options
from jaxrot.cli.pipes import outliving_readers
from jaxrot.installation import naming_missing_packages
from jaxrot.messages import showing_messages
from jaxrot.training.interruption import Interrupted

COMMANDS = {
    "train": "Tile the data, train or resume, then evaluate. This is the default command.",
    "sweep": "Train a list of overrides with several seeds each, and compare them.",
    "evaluate": "Score a trained detector on a split, and write a report.",
    "predict": "Detect objects in images of any size.",
    "score": "Score detection files against label files.",
    "inspect": "Check a dataset and report what is in it.",
    "convert": "Turn an MMRotate checkpoint into a work directory.",
    "export": "Write a small folder that holds only what prediction needs.",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command and returns its exit status: 2 for a user's mistake, 128 + n after signal n."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a table's names may not be in the terminal's encoding
    with outliving_readers():
        return _run(list(sys.argv[1:] if argv is None else argv))


def _run(words: list[str]) -> int:
    if not words or words[0] in ("-h", "--help"):
        print(_overview())
        return 0 if words else 2
    name = "train" if words[0].startswith("-") else words.pop(0)
    if name not in COMMANDS:
        print(f"jaxrot: error: there is no command {name!r}.\n\n{_overview()}", file=sys.stderr)
        return 2

    command = importlib.import_module(f"jaxrot.cli.{name}")
    parser = argparse.ArgumentParser(prog=f"jaxrot {name}", description=COMMANDS[name], allow_abbrev=False)
    command.add_arguments(parser)
    args = options.parse(parser, words)
    try:
        with showing_messages(), naming_missing_packages():
            command.run(args)
        return 0
    except (InputError, OSError) as error:
        status = _report(error, 2)
    except FloatingPointError as error:
        status = _report(error, 1)
    except Interrupted as stop:  # Several processes stop together, so they can part in order.
        return 128 + stop.signal
    except KeyboardInterrupt:
        status = 128 + signal.SIGINT
    except Exception:
        traceback.print_exc()
        status = 1
    if options.spans_hosts(args):
        # An orderly exit would wait for the other processes, which are waiting for this one.
        sys.stdout.flush()
        os._exit(status)
    return status


def _overview() -> str:
    return "\n".join(
        [
            "usage: jaxrot [COMMAND] [OPTIONS]        (in a checkout: python run.py [COMMAND] [OPTIONS])",
            "",
            "Oriented object detection for aerial and satellite images.",
            "",
            *(f"  {name:<10}{summary}" for name, summary in COMMANDS.items()),
            "",
            "`jaxrot COMMAND --help` lists a command's options. To see it work on generated scenes:",
            "",
            "  jaxrot --config=rebidet_sa3_eas:demo",
        ]
    )


def _report(error: Exception, status: int) -> int:
    full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
    remedy = ". Make room, and run the same command again." if full else ""
    print(f"jaxrot: error: {error}{remedy}", file=sys.stderr, flush=True)
    return status
