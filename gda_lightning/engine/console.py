"""Messages and progress bars."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from gda_lightning.engine.launch import launched_rank

if TYPE_CHECKING:  # It is imported when needed, so that a mistake need not wait for it.
    from tqdm import tqdm

log = logging.getLogger("gda_lightning")


class _Printer(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        warning = record.levelno >= logging.WARNING
        file = sys.stderr if warning else sys.stdout
        tqdm.write(("Warning: " if warning else "") + record.getMessage(), file=file)
        file.flush()


def show_messages() -> None:
    """Print the package's messages, unless the caller has set up its logger."""
    if not log.handlers:
        log.addHandler(_Printer())
        log.propagate = False
    if log.level == logging.NOTSET:
        log.setLevel(logging.ERROR if launched_rank() else logging.INFO)


@contextmanager
def messages_into(file: Path) -> Iterator[None]:
    """Write the package's messages to a file instead of the terminal."""
    file.parent.mkdir(parents=True, exist_ok=True)
    handler = logging.FileHandler(file, encoding="utf-8", errors="backslashreplace")
    before, log.handlers = log.handlers, [handler]
    try:
        yield
    finally:
        log.handlers = before
        handler.close()


def progress_bar(description: str, total: int, unit: str, done: int = 0) -> "tqdm":
    """Return a progress bar, which stays hidden for quick work and updates rarely in a file."""
    from tqdm import tqdm

    interval = 0.5 if sys.stderr.isatty() else 10
    return tqdm(
        desc=description,
        total=total,
        initial=done,
        unit=f" {unit}",
        delay=1,
        mininterval=interval,
        smoothing=0.05,
        dynamic_ncols=True,
        disable=not log.isEnabledFor(logging.INFO),
    )
