"""The timestamps and durations of CEL."""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from decimal import Decimal

from mcptoolforge._rules.cel.values import ARITHMETIC, TimeSpan, Timestamp

SECOND = 10**9
_UNITS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": SECOND, "m": 60 * SECOND, "h": 3600 * SECOND}
_AMOUNT_AND_UNIT = r"([0-9]{1,30}(?:\.[0-9]{0,30})?|\.[0-9]{1,30})(ns|us|ms|s|m|h)"
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# CEL has the years 1 to 9999.
_EARLIEST, _LATEST = -62_135_596_800 * SECOND, 253_402_300_800 * SECOND - 1
_LONGEST = 2**63 - 1

PARTS_OF_TIMESTAMP: dict[str, Callable[[datetime], int]] = {
    "getFullYear": lambda moment: moment.year,
    "getMonth": lambda moment: moment.month - 1,
    "getDate": lambda moment: moment.day,
    "getDayOfMonth": lambda moment: moment.day - 1,
    "getDayOfWeek": lambda moment: moment.isoweekday() % 7,
    "getDayOfYear": lambda moment: moment.timetuple().tm_yday - 1,
    "getHours": lambda moment: moment.hour,
    "getMinutes": lambda moment: moment.minute,
    "getSeconds": lambda moment: moment.second,
    "getMilliseconds": lambda moment: moment.microsecond // 1000,
}
PARTS_OF_SPAN: dict[str, Callable[[Decimal], Decimal]] = {
    "getHours": lambda nanoseconds: nanoseconds // _UNITS["h"],
    "getMinutes": lambda nanoseconds: nanoseconds // _UNITS["m"],
    "getSeconds": lambda nanoseconds: nanoseconds // SECOND,
    "getMilliseconds": lambda nanoseconds: nanoseconds % SECOND // _UNITS["ms"],
}


def timestamp(nanoseconds: int | Decimal) -> Timestamp:
    if not _EARLIEST <= nanoseconds <= _LATEST:
        raise OverflowError
    return Timestamp(int(nanoseconds))


def span(nanoseconds: int | Decimal) -> TimeSpan:
    if not -_LONGEST <= nanoseconds <= _LONGEST:
        raise OverflowError
    return TimeSpan(int(nanoseconds))


def parse_timestamp(text: str) -> Timestamp:
    """A date, or a time with no offset, is read as UTC. Tools often take such values."""
    moment = datetime.fromisoformat(text)
    moment = moment.replace(microsecond=0, tzinfo=moment.tzinfo or UTC)
    fraction = re.search(r"[.,]([0-9]{1,9})", text)
    seconds = (moment - _EPOCH) // timedelta(seconds=1)
    return timestamp(seconds * SECOND + (int(fraction[1].ljust(9, "0")) if fraction else 0))


def parse_span(text: str) -> TimeSpan:
    if not re.fullmatch(f"[-+]?(0|({_AMOUNT_AND_UNIT})+)", text):
        raise ValueError
    pairs = re.findall(_AMOUNT_AND_UNIT, text)
    length = sum(Decimal(amount) * _UNITS[unit] for amount, unit in pairs)
    return span(-length if text.startswith("-") else length)


def timestamp_text(value: Timestamp) -> str:
    whole = in_zone(value).replace(microsecond=0, tzinfo=None).isoformat()
    fraction = f".{value.nanoseconds % SECOND:09}".rstrip("0").rstrip(".")
    return f"{whole}{fraction}Z"


def span_text(value: TimeSpan) -> str:
    return f"{ARITHMETIC.divide(value.nanoseconds, SECOND):f}s"


def in_zone(value: Timestamp, zone: str = "UTC") -> datetime:
    return (_EPOCH + timedelta(microseconds=value.nanoseconds // 1000)).astimezone(_zone(zone))


def _zone(name: str) -> tzinfo:
    if name == "UTC":
        return UTC
    offset = re.fullmatch(r"([-+]?)([0-9]{2}):([0-9]{2})", name)
    if offset:
        length = timedelta(hours=int(offset[2]), minutes=int(offset[3]))
        return timezone(-length if offset[1] == "-" else length)
    import zoneinfo

    try:
        return zoneinfo.ZoneInfo(name)
    except (zoneinfo.ZoneInfoNotFoundError, OSError):
        raise ValueError from None
