"""How many rows one step of a rewrite may take, since writers wait while it runs."""

import itertools
from collections.abc import Iterable

# One row may hold a whole file, so a limit on the number of rows is not enough.
_MOST_BYTES = 8_000_000


def rows_in_batch(sizes: Iterable[int], most_rows: int) -> int:
    """`sizes` has the bytes of the next rows. It is read no further than is needed."""
    totals = enumerate(itertools.accumulate(sizes), 1)
    return next((count for count, total in totals if total > _MOST_BYTES), most_rows)
