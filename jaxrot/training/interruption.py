"""Ctrl-C and SIGTERM, as an exception that the caller can catch."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager


class Interrupted(KeyboardInterrupt):
    """A signal stopped the work. As it is a KeyboardInterrupt, `except Exception` does not swallow it.

    Attributes:
        signal: the signal's number.
        step: the step at which training was saved on the way out, or None if it was not under way.
    """

    def __init__(self, number: int, step: int | None = None):
        super().__init__(number, step)
        self.signal, self.step = number, step

    def __str__(self) -> str:
        saved = "" if self.step is None else f" and saved at step {self.step}. The same call resumes"
        return f"Stopped by {signal.Signals(self.signal).name}{saved}."


@contextmanager
def raising_on_sigterm() -> Iterator[None]:
    """Within it, SIGTERM raises `Interrupted` where it would have ended the process."""

    def interrupt(number: int, _frame: object) -> None:
        raise Interrupted(number)

    with _handling([signal.SIGTERM] * (signal.getsignal(signal.SIGTERM) == signal.SIG_DFL), interrupt):
        yield


@contextmanager
def deferring_signals() -> Iterator[list[int]]:
    """Collects SIGTERM and SIGINT in a list that starts as [0]. A second Ctrl-C interrupts at once."""
    received = [0]

    def note(number: int, _frame: object) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    with _handling([signal.SIGTERM, signal.SIGINT], note):
        yield received


@contextmanager
def _handling(numbers: list[signal.Signals], handler: Callable[[int, object], None]) -> Iterator[None]:
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():  # Python delivers signals to no other.
            for number in numbers:
                stack.callback(signal.signal, number, signal.signal(number, handler))
        yield
