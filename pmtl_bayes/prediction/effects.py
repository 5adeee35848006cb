"""The mean change in each prediction between two values of a column."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from pmtl_bayes.arrays import Array, Rows
from pmtl_bayes.data.cells import positions_in, read_dense
from pmtl_bayes.data.counts import Counts
from pmtl_bayes.data.names import Label, Name, expand, listing, plain, show
from pmtl_bayes.data.schema import Schema
from pmtl_bayes.data.tables import Table
from pmtl_bayes.errors import InputError, require_targets
from pmtl_bayes.prediction.explanation import in_units
from pmtl_bayes.prediction.fitted import Fitted
from pmtl_bayes.runtime.progress import track

ROWS, DRAWS = 400, 32  # that an effect is averaged over
COLUMNS = ("from", "to", "estimate", "lower", "upper")


@dataclass(frozen=True)
class Feature:
    """A column of the dense views."""

    schema: Schema
    name: Name
    places: list[tuple[int, int]]  # its views, and its position in each

    @classmethod
    def all(cls, schema: Schema) -> dict[Name, Feature]:
        features: dict[Name, Feature] = {}
        for v in schema.listed:
            view = schema.views[v]
            for k in () if isinstance(view.numbers, Counts) else view.places.argsort().tolist():
                features.setdefault(view.columns[k], cls(schema, view.columns[k], [])).places.append((v, k))
        return features

    @property
    def levels(self) -> tuple[Label, ...] | None:
        (v, k), views = self.places[0], self.schema.views
        return views[v].categories[k].levels if k in views[v].categories else None

    def quantiles(self, table: Table, levels: Sequence[float]) -> list[float]:
        (v, k), (matched, columns) = self.places[0], self.schema.match(table)
        cells = read_dense(matched, columns[v][[k]], self.schema.missing_codes)
        return [] if np.isnan(cells).all() else np.nanquantile(cells, levels, method="nearest").tolist()

    def contrasts(self, table: Table) -> Sequence[Sequence[Label]]:
        """Each level against the first; or the quartiles, or the extremes where those are equal."""
        if self.levels is not None:
            return [(self.levels[0], level) for level in self.levels[1:]]
        pairs = (self.quantiles(table, ends) for ends in ((0.25, 0.75), (0, 1)))
        return [pair for pair in pairs if pair and pair[0] < pair[1]][:1]

    def at(self, rows: Rows, value: Label) -> Rows:
        """The rows, with this column at a value in all of them."""
        blocks = list(rows.blocks)
        for v, k in self.places:
            view, blocks[v] = self.schema.views[v], blocks[v].copy()
            if self.levels is not None:
                if (code := positions_in([value], self.levels)[0]) < 0:
                    raise InputError(
                        f"column {show(self.name)} has the levels {listing(self.levels)}, not {show(value)}"
                    )
                blocks[v][:, view.spans[k]] = view.categories[k].encodings[code]
            elif isinstance(value, str) or not np.isfinite(value):
                raise InputError(f"column {show(self.name)} holds numbers, not {show(value)}")
            elif not isinstance(view.numbers, Counts):
                encoded, place = np.empty((1, len(view.numeric)), "float32"), view.numeric.searchsorted(k)
                view.numbers.encode(np.full(encoded.shape, float(value)), encoded)
                blocks[v][:, place] = encoded[0, place]
        return replace(rows, blocks=tuple(blocks))


def _quantities(schema: Schema) -> Iterator[tuple[Name, int, int]]:
    """A name, a target and a column of `in_units`: for each class, but only a binary target's second."""
    for t, target in enumerate(schema.targets):
        if len(target.classes) <= 2:
            yield target.name, t, -1
        else:
            yield from ((f"{target.name}={label}", t, c) for c, label in enumerate(target.classes))


def _changes(
    schema: Schema, fitted: Fitted, ends: list[Rows], applies: Array, prob: float
) -> Iterator[tuple[float, ...]]:
    """The variance combines the posterior's draws and the weights that are integrated out, as in `risks`."""
    blank, shares = np.zeros(len(applies), bool), applies / np.maximum(applies.sum(0), 1)
    drawn = [fitted.by_draw(fitted.predictor(rows, DRAWS), blank) for rows in ends]
    noise = np.einsum(
        "snt,nt->st", np.subtract(*(fitted.assembly.weight_noise(rows) for rows in ends)), shares
    )
    values = [
        [
            in_units(target, m).reshape(len(m.masses) // len(blank), len(blank), -1)
            for target, m in zip(schema.targets, end, strict=True)
        ]
        for end in drawn
    ]
    for _, t, column in _quantities(schema):
        target, (before, after) = schema.targets[t], (end[t][..., column] for end in values)
        change = (after - before) @ shares[:, t]
        if target.classes:
            spread = np.sqrt(np.mean(before * (1 - before) + after * (1 - after)) / 2)
        else:
            labels = drawn[0][t].draw(np.random.default_rng(0).random((1, before.size)))[0]
            spread = np.std(
                (target.follow_up.decode(labels)[0] if target.follow_up else target.decode(labels))
                - before.ravel()
            )
        half = stdtrit(16, (1 + prob) / 2) * np.sqrt(max(change.var(), spread**2 * np.mean(noise[:, t] ** 2)))
        yield tuple(change.mean() + side * half if applies[:, t].any() else np.nan for side in (0, -1, 1))


def effects(
    schema: Schema, fitted: Fitted, table: Table, rows: Rows, columns: object, prob: float, progress: bool
) -> pd.DataFrame:
    require_targets(schema.targets)
    features, applies, records = Feature.all(schema), schema.applicable(table)[1], []
    chosen = (
        list(features)
        if columns is None
        else expand(
            list(columns) if isinstance(columns, Mapping) else columns, features, "columns", "the dense views"
        )
    )
    for name in track(chosen, "effects", progress):
        feature, given = features[name], columns.get(name) if isinstance(columns, Mapping) else None
        if given is not None and (np.ndim(given) != 1 or len(given) < 2):
            raise InputError(
                f"columns must give two or more values of {show(name)}, of which the first is the reference"
            )
        contrasts = (
            feature.contrasts(table)
            if given is None
            else [(plain(given[0]), plain(value)) for value in given[1:]]
        )
        having = table.shuffled[rows.present[table.shuffled, feature.places[0][0]]][:ROWS]
        for pair in contrasts if len(having) else ():
            changes = _changes(
                schema,
                fitted,
                [feature.at(rows.take(having), value) for value in pair],
                applies[having],
                prob,
            )
            records += [
                (k, q[0], name, *pair, *change)
                for k, (q, change) in enumerate(zip(_quantities(schema), changes, strict=True))
            ]
    frame = pd.DataFrame(records, columns=["order", "target", "column", *COLUMNS]).sort_values(
        "order", kind="stable"
    )
    return frame.set_index(["target", "column"])[list(COLUMNS)]
