"""SIGTERM, with which a machine that is about to be taken away warns its programs."""

import contextlib
import signal
import threading
from collections.abc import Iterator

EXIT_STATUS = 128 + signal.SIGTERM


class Terminated(SystemExit):
    """All hosts have stopped at one step, and it is saved."""

    def __init__(self) -> None:
        super().__init__(EXIT_STATUS)


@contextlib.contextmanager
def postponed() -> Iterator[threading.Event]:
    """Within the block, SIGTERM only sets the event. Unanswered, it takes effect afterwards."""
    asked = threading.Event()
    if threading.current_thread() is not threading.main_thread():  # Only that one gets signals.
        yield asked
        return
    before = signal.signal(signal.SIGTERM, lambda *_: asked.set())
    try:
        yield asked
    finally:
        signal.signal(signal.SIGTERM, before)
    if asked.is_set():
        signal.raise_signal(signal.SIGTERM)
