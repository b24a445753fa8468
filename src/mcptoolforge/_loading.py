"""Imports the core, and with it asyncio and pydantic, while the garbage collector is paused.

Nearly every object that an import makes stays for good. To search them for garbage, again and
again, takes about a tenth of a small server's start-up.
"""

import contextlib
import gc
from collections.abc import Iterator

# Python 3.12 starts with a few hundred frozen objects. A program's own freeze holds thousands.
_FROZEN_BY_PYTHON = 1000


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """A program that has disabled the collector or frozen its objects is left as it is."""
    if not gc.isenabled() or gc.get_freeze_count() > _FROZEN_BY_PYTHON:
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        # These two move every object to the oldest generation, without a search.
        gc.freeze()
        gc.unfreeze()
        gc.enable()


with collector_paused():
    import mcptoolforge._server  # noqa: F401
