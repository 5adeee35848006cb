"""Matching the rows of several tables by their ids."""

import re
from collections.abc import Iterable, Mapping
from itertools import combinations, permutations

import numpy as np
import pandas as pd

from pmtl_bayes.arrays import Array
from pmtl_bayes.data.names import Name, listing, show
from pmtl_bayes.data.sources import Source
from pmtl_bayes.errors import InputError

LITTLE_OVERLAP = 0.1  # of the shorter table's ids
_INESSENTIAL = re.compile(r"^x?0*(?=\d)|\.0$|[\W_]")


def require_unique(ids: pd.Index, what: str) -> None:
    """Refuse duplicate ids, naming the first."""
    if not ids.is_unique:
        codes = ids.factorize(use_na_sentinel=False)[0]
        first, second = np.flatnonzero(codes == codes[ids.duplicated().argmax()])[:2]
        column = "" if ids.name is None else f" in column {show(ids.name)}"
        raise InputError(
            f"{what} has the duplicate id {show(ids[first])}{column}, at positions {first} and {second}; "
            "give each row its own id, and pass groups if rows belong together"
        )


def join(sources: Mapping[Name, Source]) -> pd.Index | None:
    """Every id of some tables, in order of first appearance, or None if no table has ids."""
    with_ids = {key: source.ids for key, source in sources.items() if source.ids is not None}
    for key, ids in with_ids.items():
        require_unique(ids, f"table {show(key)}")
    indexes = list(with_ids.values())
    alike = all(ids.equals(indexes[0]) for ids in indexes)
    if len(with_ids) < len(sources) and (not alike or len({len(s) for s in sources.values()}) > 1):
        bare = next(key for key in sources if key not in with_ids)
        sizes = ", ".join(f"{show(key)} has {len(source):,}" for key, source in sources.items())
        raise InputError(
            f"table {show(bare)} has no ids, so all tables need the same rows in the same order ({sizes})"
        )
    if alike:
        return indexes[0] if indexes else None
    for a, b in permutations(with_ids, 2):
        if cause := _mismatch(with_ids[a], sources[b]):
            raise InputError(f"the ids of tables {show(a)} and {show(b)} hardly overlap: {show(b)} {cause}")
    filled = [ids for ids in indexes if len(ids)]
    every = filled[0].append(filled[1:]).unique()
    if len(every) > max(map(len, filled)):
        _refuse_twins(every, with_ids)
    return every


def _refuse_twins(every: pd.Index, tables: Mapping[Name, pd.Index]) -> None:
    """Refuse ids that tables spell in two ways, as when a spreadsheet has turned 007 into 7 and kept 107."""
    if pd.api.types.is_numeric_dtype(every) or isinstance(every, pd.MultiIndex):
        return
    keys = pd.Series(map(_spelling, every), every)
    twins = keys[keys.duplicated(keep=False)]
    held = {name: twins[twins.index.isin(ids)] for name, ids in tables.items()}
    if not all(own.is_unique for own in held.values()):
        return  # one table has both spellings, so they mean different rows
    for a, b in combinations(held, 2) if len(twins) else ():
        left, right = (dict(zip(held[name], held[name].index, strict=True)) for name in (a, b))
        unlike = [key for key in left if key in right and left[key] != right[key]]
        if len(unlike) > max(2, LITTLE_OVERLAP * min(len(tables[a]), len(tables[b]))):
            raise InputError(
                f"tables {show(a)} and {show(b)} spell {len(unlike):,} ids differently, "
                f"as in {show(left[unlike[0]])} and {show(right[unlike[0]])}"
            )


def align(source: Source, ids: pd.Index | None, n: int, what: str) -> Array | None:
    """The row of `source` for each of X's rows, or None if they are in the same order."""
    if ids is None or source.ids is None:
        if len(source) != n:
            raise InputError(
                f"X and {what} have inconsistent numbers of samples: {n:,} and {len(source):,} rows"
            )
        return None
    if source.ids.equals(ids):
        return None
    require_unique(ids, "X")
    require_unique(source.ids, what)
    order = _positions(source.ids, ids)
    if len(source) == n and (order >= 0).all():
        return order
    only = {"X": ids[order < 0], what: source.ids[_positions(ids, source.ids) < 0]}
    strays = "; ".join(f"only {side} has {listing(own, 3)}" for side, own in only.items() if len(own))
    cause = _mismatch(ids, source)
    advice = f"{what} {cause}" if cause else "was an index reset, or are some rows left out?"
    raise InputError(f"the indexes of X and {what} are not the same set of ids ({strays}): {advice}")


def _positions(ids: pd.Index, wanted: pd.Index) -> Array:
    return ids.to_flat_index().get_indexer(wanted.to_flat_index())


def _mismatch(ids: pd.Index, source: Source) -> str:
    """The evident reason, if there is one, why a table shares hardly any of some ids."""
    assert source.ids is not None
    shorter = min(len(ids), len(source))
    if not shorter or (_positions(ids, source.ids) >= 0).sum() > LITTLE_OVERLAP * shorter:
        return ""
    spellings = _spellings(ids)
    if spellings.keys() & (own := _spellings(source.ids)).keys():
        unlike = [key for key in own if key in spellings and own[key] != spellings[key]]
        if len(unlike) > shorter / 2:
            return f"spells them differently, as in {show(own[unlike[0]])} for {show(spellings[unlike[0]])}"
    counted = pd.api.types.is_integer_dtype(ids)
    if (
        not counted
        and len(spellings.keys() & _spellings(source.names)) > min(len(ids), len(source.names)) / 2
    ):
        return "has them as column names, so it seems to be transposed"
    if not counted and source.ids.equals(pd.RangeIndex(len(source))):
        return "is indexed by row number: set its id column as the index"
    return ""


def _spelling(one: Name) -> str:
    """What is left of an id without case, punctuation, leading zeros and the X that R puts before a digit."""
    return _INESSENTIAL.sub("", str(one).casefold())


def _spellings(ids: Iterable[Name]) -> dict[str, Name]:
    return {_spelling(one): one for one in ids}
