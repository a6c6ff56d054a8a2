"""The first thing that a worker process does. It imports little, so that this is in force at once."""

import os
import signal
import threading
import time
from contextlib import suppress

import psutil


def serve(parent: int) -> None:
    """Leave Ctrl-C to the run, whose process id is `parent`, and do not outlive a run that is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_follow, args=(parent,), daemon=True).start()


def _follow(parent: int) -> None:
    # Not by os.getppid, which on Windows stays the same when the parent dies.
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(parent)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.2)
    os._exit(1)
