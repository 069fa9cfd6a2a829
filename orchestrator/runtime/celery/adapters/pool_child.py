"""Lets a child of Celery's prefork pool use `multiprocessing`."""

import copy
import multiprocessing
import multiprocessing.process
from multiprocessing.process import BaseProcess
from typing import Any


def allow_multiprocessing(main: BaseProcess) -> None:
    """`main` is what `multiprocessing.current_process()` gave before the pool forked.

    billiard puts its own process object in that place. It is daemonic, so `multiprocessing` refuses to start
    children, and its key cannot be sent to a spawned one. Celery itself asks billiard, and is not affected.
    """
    own = copy.copy(main)
    own.name = multiprocessing.current_process().name  # Log lines show it.
    module: Any = multiprocessing.process
    module._current_process = own
