"""Every process of the Python under Wine loads this, so that no event loop sleeps for long.

On a busy machine, Wine 8 now and then completes a read from a socket without reporting it. When
that is the socket by which threads wake the loop, the loop would never wake again.
"""

from asyncio.windows_events import IocpProactor

_LONGEST_SLEEP = 0.05
_select = IocpProactor.select


def _select_briefly(self, timeout=None):
    if timeout is None or timeout > _LONGEST_SLEEP:
        timeout = _LONGEST_SLEEP
    return _select(self, timeout)


IocpProactor.select = _select_briefly
