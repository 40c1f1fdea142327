"""Defers SIGTERM and Ctrl-C until the work can be saved."""

import signal
import threading
from typing import Any, NoReturn


class DeferredSignals:
    """Between `start` and `end`, a signal only sets `number`."""

    def __init__(self) -> None:
        self.number = 0
        self._replaced: dict[int, Any] = {}

    def _record(self, number: int, _: object) -> None:
        self.number = number

    def start(self) -> None:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self._replaced[number] = signal.signal(number, self._record)

    def end(self) -> None:
        for number, handler in self._replaced.items():
            signal.signal(number, handler)


def exit_for_signal(number: int) -> NoReturn:
    """End the process as that signal would have, with the shell's exit status for it."""
    if number == signal.SIGINT:
        raise KeyboardInterrupt from None
    raise SystemExit(128 + number) from None
