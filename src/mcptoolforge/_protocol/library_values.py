"""Converts values of data libraries, such as pandas, to built-in ones without importing them.

A value is known by the package and name of its class, or of a class that it inherits from.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

Converter = Callable[[Any], Any]


def _from_numpy(value: Any) -> Any:
    dtype = value.dtype
    if dtype.names:
        if value.ndim:
            return list(value)
        return {name: value[name] for name in dtype.names}
    if dtype.kind in "mM" and dtype.name.endswith(("ns]", "ps]", "fs]", "as]")):
        # `tolist` gives a bare integer for a unit that is finer than Python's.
        return value.astype(f"{dtype.kind}8[us]").tolist()
    if dtype.kind == "f":
        return value.astype(float).tolist()
    return value.tolist()


def _has_labels(index: Any) -> bool:
    """Whether a pandas index is data, as after `groupby`, and not only the numbers of the rows."""
    return any(name is not None for name in index.names) or index.dtype.kind not in "iu"


def _from_pandas_frame(frame: Any) -> list[dict[Any, Any]]:
    is_repeated = all(name in frame.columns for name in frame.index.names)
    if _has_labels(frame.index) and not is_repeated:
        frame = frame.reset_index(allow_duplicates=True)
    if not frame.columns.is_unique:
        raise ValueError("two columns have the same name")
    records: list[dict[Any, Any]] = frame.to_dict("records")
    return records


def _from_pandas_series(series: Any) -> Any:
    if not _has_labels(series.index):
        return series.tolist()
    if series.index.is_unique:
        return series.to_dict()
    return _from_pandas_frame(series.to_frame("value" if series.name is None else series.name))


_CONVERTERS: dict[tuple[str, str], Converter] = {
    ("numpy", "ndarray"): _from_numpy,
    ("numpy", "generic"): _from_numpy,
    ("pandas", "DataFrame"): _from_pandas_frame,
    ("pandas", "Series"): _from_pandas_series,
    ("pandas", "Index"): list,
    ("pandas", "ExtensionArray"): list,
    ("pandas", "NaTType"): lambda value: None,
    ("pandas", "NAType"): lambda value: None,
    ("pandas", "Period"): str,
    ("pandas", "Interval"): str,
    ("polars", "DataFrame"): lambda frame: frame.to_dicts(),
    ("polars", "Series"): lambda series: series.to_list(),
    ("django", "QuerySet"): list,
    ("django", "RawQuerySet"): list,
    ("django", "Promise"): str,
    ("sqlite3", "Row"): dict,
    ("array", "array"): list,
}


def converter_for(kind: type) -> Converter | None:
    """The function that converts this type to a built-in one. Items may need converting too."""
    return _find_converter(kind)


@lru_cache(1024)
def _find_converter(kind: type) -> Converter | None:
    for base in kind.__mro__:
        key = (str(base.__module__).partition(".")[0], base.__name__)
        if key in _CONVERTERS:
            return _CONVERTERS[key]
    return None


def as_builtin(value: Any, *, nan_is_missing: bool = False) -> Any:
    """`value` with each library value in its dicts and lists converted, ready to be validated."""
    kind: type = type(value)
    if kind is dict:
        return {key: as_builtin(item, nan_is_missing=nan_is_missing) for key, item in value.items()}
    if kind in (list, tuple):
        return kind(as_builtin(item, nan_is_missing=nan_is_missing) for item in value)
    if kind is float:
        return None if nan_is_missing and value != value else value
    if kind is memoryview:
        return bytes(value)
    convert = converter_for(kind)
    return as_builtin(convert(value), nan_is_missing=nan_is_missing) if convert else value
