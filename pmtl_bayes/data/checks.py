"""Warnings about training data that can be used, but may not be what the user meant."""

from itertools import combinations

import numpy as np
import pandas as pd

from pmtl_bayes.arrays import Array, Rows
from pmtl_bayes.data.cells import read_dense
from pmtl_bayes.data.ids import LITTLE_OVERLAP
from pmtl_bayes.data.leaks import determining_columns, near_duplicate_share
from pmtl_bayes.data.names import Name, abridge, listing, show, warn
from pmtl_bayes.data.scaling import Scaling
from pmtl_bayes.data.schema import Schema
from pmtl_bayes.data.tables import Table, Tabular

MANY_DUPLICATES = 0.25  # of the rows
SAMPLE_CELLS = 500_000  # of a view
EXPECTED_TIES = 20  # pairs of equal cells; none at all then has a chance of e^-20

# What surveys write for "refused" and "don't know": 7, 77, 97, 777, 997 and so on, and a few below zero.
_HIGH_CODES = {int(lead * size + last) for size in range(7) for last in "789" for lead in (last, "9")}
CODES = np.array(sorted(_HIGH_CODES | {-code for code in _HIGH_CODES} | {-1}))


def review(schema: Schema, X: Tabular, rows: Rows, labels: Array, groups: Array | None) -> None:
    """Raise one `DataWarning` for each kind of trouble in the training data. Nothing is changed."""
    table, columns = schema.match(X)
    empty, constant = _idle_columns(schema, rows)
    unseen = [name for name, seen in zip(schema.view_names, rows.present.any(0), strict=True) if not seen]
    findings = {
        "views that no row has are not used: {}": [show(name) for name in unseen],
        "columns that are empty in training, or nearly, are not used: {}": [show(name) for name in empty],
        "columns that are constant in training, or nearly, are not used: {}": [
            show(name) for name in constant
        ],
        "duplicated columns carry the same information twice: {}": _duplicates(schema, rows, columns),
        "an isolated spike looks like a code for a missing answer: {}; if so, list it in missing_codes": (
            _spikes(schema, table, columns) + _target_spikes(schema, labels)
        ),
        "whole numbers that never repeat look like an id: see column {}; if so, leave it out of the views": (
            _serial_numbers(schema, table, columns)
        ),
        "tables of different lengths are joined by row number: {}; index each by its ids": _numbered(table),
        "the ids of these tables hardly overlap: {}; check that they name the same rows": _strangers(table),
        "these views are never observed together, so imputing one from the other is not identified: {}": (
            _never_together(schema, rows)
        ),
        "a feature all but determines a target: {}; will it be known when you predict?": [
            f"{show(column)} for {show(target)}"
            for column, target in determining_columns(schema, rows, labels, table.shuffled)
        ],
    }
    for message, found in findings.items():
        if found:
            warn(message.format(abridge(found)))
    if groups is None and (share := near_duplicate_share(rows)) > MANY_DUPLICATES:
        warn(
            f"about {share:.0%} of the rows are near-duplicates of another; if they are repeated visits or "
            "copies, pass groups, or the fit will be overconfident"
        )


def _idle_columns(schema: Schema, rows: Rows) -> tuple[list[Name], list[Name]]:
    """The empty and the constant columns of dense views. Unused words of a sparse view are ordinary."""
    empty: list[Name] = []
    constant: list[Name] = []
    for view, seen in zip(schema.views, rows.present.any(0), strict=True):
        if seen and isinstance(view.numbers, Scaling):
            support = view.numbers.support
            empty += [view.columns[k] for k in view.numeric[np.isnan(support.low)]]
            constant += [view.columns[k] for k in view.numeric[support.low == support.high]]
            constant += [view.columns[k] for k, c in view.categories.items() if len(c.rates) == 1]
    return list(dict.fromkeys(empty)), list(dict.fromkeys(constant))


def _hashes(block: Array, origins: Array) -> Array:
    """A hash of the encoded cells of each column that the block's columns come from."""
    weights = np.random.default_rng(0).integers(2**63, size=len(block), dtype=np.uint64) | np.uint64(1)
    hashes = np.zeros(origins.max() + 1, np.uint64)
    np.add.at(hashes, origins, np.einsum("i,ij->j", weights, block.view(np.uint32)))
    return hashes


def _duplicates(schema: Schema, rows: Rows, columns: list[Array]) -> list[str]:
    """Pairs of varying columns that are encoded alike. One column in two views is no pair."""
    first: dict[int, tuple[int, Name]] = {}
    pairs = []
    for v in schema.listed:
        view, block, own = schema.views[v], rows.blocks[v], columns[v]
        if isinstance(block, np.ndarray):
            support = view.numbers.support
            varying = [*view.numeric[support.low < support.high].tolist()]
            varying += [k for k, category in view.categories.items() if len(category.rates) > 1]
            hashes = _hashes(block, view.origins).tolist()
            for k in sorted(varying, key=view.places.__getitem__):
                j, name = first.setdefault(hashes[k], (own[k], view.columns[k]))
                if j != own[k] and name != view.columns[k]:
                    pairs.append(f"{show(view.columns[k])} repeats {show(name)}")
    return list(dict.fromkeys(pairs))


def _spikes(schema: Schema, table: Table, columns: list[Array]) -> list[str]:
    found = []
    for view, own in zip(schema.views, columns, strict=True):
        if isinstance(view.numbers, Scaling) and len(view.numeric):
            cells = read_dense(table, view.usable(own), schema.missing_codes)
            cells = cells[:: max(1, cells.size // SAMPLE_CELLS)]
            ends = np.isin(np.fmax.reduce(cells), CODES[CODES > 0]) | np.isin(
                np.fmin.reduce(cells), CODES[CODES < 0]
            )
            for k in np.flatnonzero(ends)[:200]:
                known = cells[~np.isnan(cells[:, k]), k]
                if codes := _isolated_codes(known, 1) + _isolated_codes(known, -1):
                    found.append(f"{listing(codes)} in column {show(view.columns[view.numeric[k]])}")
    return list(dict.fromkeys(found))


def _target_spikes(schema: Schema, labels: Array) -> list[str]:
    """A code is as harmful among classes that are numbered as among numbers."""
    spikes = []
    for target, column in zip(schema.targets, labels.T, strict=True):
        known = column[~np.isnan(column)]
        if target.kind in ("real", "count"):
            known = target.decode(known).round(6)
        elif len(target.classes) > 2 and not any(isinstance(label, str) for label in target.classes):
            known = np.array(target.classes, float)[known.astype(int)]
        else:
            continue
        if codes := _isolated_codes(known, 1) + _isolated_codes(known, -1):
            spikes.append(f"{listing(codes)} in target {show(target.name)}")
    return spikes


def _isolated_codes(cells: Array, side: int) -> list[int]:
    """The usual codes that lie beyond a clear gap, above (side 1) or below (side -1) all other values."""
    values, times = np.unique(side * cells, return_counts=True)
    is_code = np.isin(side * values, CODES) & (values > 0)
    for cut in range(len(values) - 1, 1, -1):
        if not is_code[cut]:
            break
        gap, span = values[cut] - values[cut - 1], values[cut - 1] - values[0]
        spacing = np.diff(values[:cut])[-5:].mean()
        repeated = times[cut:].sum() >= 3 and gap > span / 4 and gap > 2.5 * spacing
        unmistakable = values[cut] > 90 and gap > span
        if repeated or unmistakable:
            return [int(side * value) for value in values[cut:]]
    return []


def _serial_numbers(schema: Schema, table: Table, columns: list[Array]) -> list[str]:
    """Columns of whole numbers with no tie, where measurements in that range would have had many."""
    found = []
    for view, own in zip(schema.views, columns, strict=True):
        support, n = view.numbers.support, len(table)
        values = support.high - support.low + 1
        suspects = support.whole & (values >= n / 2) & (2 * EXPECTED_TIES * values < n * n)
        for k in view.numeric[suspects][:200] if isinstance(view.numbers, Scaling) else ():
            cells = read_dense(table, own[[k]], schema.missing_codes)[:, 0]
            known = cells[~np.isnan(cells)]
            if len(np.unique(known)) == len(known) > np.sqrt(2 * EXPECTED_TIES * (np.ptp(known) + 1)):
                found.append(show(view.columns[k]))
    return list(dict.fromkeys(found))


def _numbered(table: Table) -> list[str]:
    """The tables of a dict that have only pandas' default index, if their lengths differ."""
    sizes = {
        key: len(source)
        for key, source in table.sources.items()
        if source.ids is not None
        and source.ids.name is None
        and source.ids.equals(pd.RangeIndex(len(source)))
    }
    differ = len(set(sizes.values()) - {0}) > 1
    return [f"{show(key)} has {size:,} rows" for key, size in sizes.items() if differ]


def _strangers(table: Table) -> list[str]:
    """Pairs of tables of a dict that share few ids. A table that shares many with any other is fine."""
    has = {key: ~table.lacks(start) for key, start in table.starts.items()}
    pairs = list(combinations(has, 2))
    joined = {
        key
        for a, b in pairs
        if (has[a] & has[b]).sum() >= LITTLE_OVERLAP * min(has[a].sum(), has[b].sum())
        for key in (a, b)
    }
    return [f"{show(a)} and {show(b)}" for a, b in pairs if not joined.issuperset((a, b))]


def _never_together(schema: Schema, rows: Rows) -> list[str]:
    present = rows.present.astype(np.float32)
    together = present.T @ present
    seen = np.diag(together) > 0
    apart = np.argwhere(np.triu((together == 0) & seen & seen[:, None]))
    return [f"{show(schema.view_names[a])} and {show(schema.view_names[b])}" for a, b in apart]
