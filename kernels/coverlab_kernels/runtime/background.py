"""Work on threads that Ctrl-C need not wait for. Python joins those of `concurrent.futures` before it exits."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

T = TypeVar("T")

POLL_SECONDS = 0.1
"""On Windows, Ctrl-C does not wake a thread that waits without a time limit."""


def fulfil(future: Future[T], function: Callable[..., T], *args: object) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(function(*args))
        except BaseException as error:
            future.set_exception(error)


def start(function: Callable[..., T], *args: object) -> Future[T]:
    future = Future[T]()
    threading.Thread(target=fulfil, args=(future, function, *args), daemon=True).start()
    return future


def result_of(future: Future[T]) -> T:
    while not future.done():
        wait([future], POLL_SECONDS)
    return future.result()
