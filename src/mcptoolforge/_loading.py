"""Imports the core, and with it asyncio and pydantic, while the garbage collector is paused.

Nearly every object that an import makes lives until the process ends. Searching these objects for
garbage, again and again, takes about a tenth of a small server's start-up.
"""

import contextlib
import gc
from collections.abc import Iterator

# Python 3.12 starts with a few hundred frozen objects. A program's own freeze holds thousands.
_FROZEN_BY_PYTHON = 1000


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Pause the garbage collector, unless the program has disabled it or frozen its own objects."""
    if not gc.isenabled() or gc.get_freeze_count() > _FROZEN_BY_PYTHON:
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        # Freezing and unfreezing moves every object to the oldest generation, without a collection.
        gc.freeze()
        gc.unfreeze()
        gc.enable()


with collector_paused():
    import mcptoolforge._server  # noqa: F401
