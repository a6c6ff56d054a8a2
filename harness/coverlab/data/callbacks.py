"""Steps of a tape that run Python."""

import ctypes
from collections.abc import Callable, Generator

import numpy as np

from coverlab_kernels.runtime.control import call_back
from coverlab_kernels.runtime.tape import Tape

_C_FUNCTION = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


class Callbacks:
    """It must outlive the tapes. An exception cannot pass through a kernel, so it is kept until `check`."""

    def __init__(self) -> None:
        self._pointers: list[object] = []
        self._error: BaseException | None = None

    def add(self, tape: Tape, function: Callable[[], None]) -> None:
        next(calls := self._calls(function))
        self._pointers.append(pointer := _C_FUNCTION(calls.send))
        tape.call(call_back, np.array([ctypes.cast(pointer, ctypes.c_void_p).value], np.int64))

    def _calls(self, function: Callable[[], None]) -> Generator[None, object, None]:
        """Each `send` calls the function, unless an exception is waiting.

        A Ctrl-C that came during a kernel is raised as soon as Python is entered. A generator is entered inside its
        `try`. A function would be entered before it, and ctypes would print the exception and go on.
        """
        while True:
            try:
                while True:
                    yield
                    if self._error is None:
                        function()
            except GeneratorExit:
                return
            except BaseException as error:
                self._error = error

    def check(self) -> None:
        """After a play: raise what a function has raised."""
        error, self._error = self._error, None
        if error is not None:
            raise error
