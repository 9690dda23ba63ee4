"""How messages and progress bars reach the user, in a terminal, a log file or a notebook."""

import logging
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from tqdm import tqdm


class _Messages(logging.Handler):
    """Writes to standard error, above the progress bar if there is one."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + record.getMessage(), file=sys.stderr)


@contextmanager
def showing_messages() -> Iterator[None]:
    """Shows what the packages log. A level or a handler that the caller has given their loggers stays in force."""
    with ExitStack() as stack:
        for logger in map(logging.getLogger, ("jaxrot", "data_pipeline")):
            if not logger.level:
                stack.callback(logger.setLevel, logging.NOTSET)
                logger.setLevel(logging.INFO)
            if not logger.handlers:
                stack.callback(setattr, logger, "propagate", logger.propagate)
                stack.callback(logger.removeHandler, handler := _Messages())
                logger.addHandler(handler)
                logger.propagate = False  # Libraries add handlers to the root logger, which would repeat each message.
        yield


def hides_bars() -> bool:
    """A bar needs a terminal or a notebook's kernel, and is hidden with the messages: in later processes, for one."""
    can_draw = sys.stderr.isatty() or "ipykernel" in sys.modules
    return not (can_draw and logging.getLogger("jaxrot").isEnabledFor(logging.INFO))
