"""Finding columns by name or pattern, and naming things in messages."""

import difflib
import fnmatch
import os
import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import cast

import numpy as np

from pmtl_bayes.errors import DataWarning, InputError

type Name = Hashable
type Label = bool | int | float | str  # a cell or a class, as `plain` gives it

PACKAGE = f"{Path(__file__).parents[1]}{os.sep}"
_UNIT = re.compile(r"(?<=\S)\s*[(\[][^()\[\]]*[)\]]$")
_LAST_WORDS = re.compile(r"(?<![^\W_])([^\W_]{1,10}[\W_])?[^\W_]{0,8}$")


def plain(value: object) -> Label:
    """A label as a Python boolean, number or string. Anything else, such as an interval, becomes its text."""
    if isinstance(value, np.number | np.bool | np.str_):
        return value.item()
    if isinstance(value, bytes):  # as `pandas.read_sas` gives text
        return value.decode(errors="backslashreplace").rstrip()
    return cast(Label, value) if type(value) in (bool, int, float, str) else str(value)


def natural(name: Name) -> tuple[list[int | str], str]:
    """A key that sorts any names, with q2 before q10."""
    parts = re.split(r"([0-9]+)", str(name))
    return [int(part) if k % 2 else part for k, part in enumerate(parts)], repr(name)


def show(value: object) -> str:
    """A name or a cell, quoted on one line."""
    text = repr(plain(value))
    return text if len(text) <= 80 else f"{text[:76]}...{text[-1]}"


def listing(values: Sequence[object], most: int = 5) -> str:
    """The first few values, and how many more there are."""
    return abridge([show(value) for value in values[:most]], len(values))


def abridge(phrases: Sequence[str], total: int | None = None, most: int = 5) -> str:
    """The first few phrases, and how many more there are."""
    shown = phrases[:most]
    more = (total or len(phrases)) - len(shown)
    return ", ".join(shown) + (f" and {more:,} more" if more else "")


def distinct(names: Iterable[Name], shorten: Callable[[Name], str]) -> list[str]:
    """Shortened names, of which no two are alike. Those that would be keep the words in which they differ."""
    names, alike = list(names), defaultdict(list)
    for name in names:
        alike[shorten(name)].append(str(name))
    labels = [shorten(name) for name in names]
    ends = {label: _shared_ends(group) for label, group in alike.items() if len(set(group)) > 1}
    for k, (text, label) in enumerate(zip(map(str, names), labels, strict=True)):
        if label in ends:
            head, tail = ends[label]
            start = f"{text[:5].rstrip()}…" if head > 6 else text[:head]
            labels[k] = shorten(start + text[head : len(text) - tail] + "…" * (tail > 0))
    times = Counter(labels)
    return [label if times[label] == 1 else f"{k}: {label}" for k, label in enumerate(labels, 1)]


def _shared_ends(texts: list[str]) -> tuple[int, int]:
    """How many characters can be cut from the start and the end of all the texts, sparing a word or two."""
    head = os.path.commonprefix(texts)
    tail = os.path.commonprefix([text[len(head) :][::-1] for text in texts])[::-1]
    return len(_LAST_WORDS.sub("", head)), len(re.sub(r"^[^\W_]{0,4}", "", tail))


def nearest(name: Name, known: Iterable[Name], cutoff: float = 0.5) -> Name | None:
    """The known name that is most like `name`, whatever its letter case or unit in brackets, if any is."""
    folded = {str(other).casefold().strip(): other for other in known}
    folded = {_UNIT.sub("", text): other for text, other in folded.items()} | folded
    close = difflib.get_close_matches(str(name).casefold().strip(), folded, 1, cutoff)
    return folded[close[0]] if close else None


def hint(name: Name, known: Iterable[Name]) -> str:
    """The end of a message about a name that was not found."""
    match = nearest(name, known)
    return "" if match is None else f"; the nearest match is {show(match)}"


def as_list(values: object) -> list[Name]:
    """One value or several, as a list."""
    return list(values) if isinstance(values, Iterable) and not isinstance(values, str | bytes) else [values]


def as_mapping(option: object, name: str, shape: str) -> Mapping[Name, object]:
    """An option that must be a dict or None."""
    if option is not None and not isinstance(option, Mapping):
        raise InputError(f"{name} must be a dict such as {shape}, not a {type(option).__name__}")
    return option or {}


def expand(patterns: object, known: Collection[Name], owner: str, place: str = "X") -> list[Name]:
    """The known names that some names or glob patterns stand for. An exact name is never a pattern."""
    names: list[Name] = []
    for pattern in as_list(patterns):
        if not isinstance(pattern, Hashable):
            raise InputError(f"{owner} must list column names, not a {type(pattern).__name__}")
        if pattern in known:
            names.append(pattern.item() if isinstance(pattern, np.generic) else pattern)
            continue
        fits = re.compile(fnmatch.translate(str(pattern))).match
        matches = [name for name in known if fits(str(name))]
        if not matches:
            raise InputError(f"{owner} names {show(pattern)}, which is not in {place}{hint(pattern, known)}")
        names += matches
    return list(dict.fromkeys(names))


def warn(message: str) -> None:
    """Raise a `DataWarning` at the user's own line."""
    warnings.warn(message, DataWarning, stacklevel=2, skip_file_prefixes=(PACKAGE,))
