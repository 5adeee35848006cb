"""The estimator's answers about the targets."""

from collections.abc import Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from pmtl_bayes.arrays import Array
from pmtl_bayes.data import outputs
from pmtl_bayes.data.completion import check_prob
from pmtl_bayes.data.limits import check_draws
from pmtl_bayes.data.tables import Table
from pmtl_bayes.data.weights import read_weights
from pmtl_bayes.errors import InputError
from pmtl_bayes.inputs import Column, Features, FilePath, Labels, Seed
from pmtl_bayes.methods.state import State
from pmtl_bayes.options import generator
from pmtl_bayes.prediction import curves
from pmtl_bayes.prediction.forecast import intervals, log_densities
from pmtl_bayes.prediction.margins import Margin

if TYPE_CHECKING:
    import xarray


class Probabilities(pd.DataFrame):
    """A frame that also takes `[:, k]`, which is how scikit-learn's scorers ask for one class."""

    def __getitem__(self, key: object) -> object:
        by_position = isinstance(key, tuple) and len(key) == 2 and isinstance(key[0], slice)
        return self.to_numpy()[key] if by_position else super().__getitem__(key)


class Prediction(State):
    """`known` is a table of labels like `y`, with any columns and any gaps. Answers are given those."""

    def _margins(self, X: Features, known: Labels | None) -> tuple[Table, list[Margin]]:
        table, rows = self._read(X)
        return table, self.fitted_.margins(rows, self._known(table, known))

    @property
    def classes_(self) -> Array:
        targets = self.schema_.targets
        if len(targets) != 1 or not targets[0].classes:
            raise AttributeError("classes_ is for a model whose only target is discrete")
        classes = np.asarray(targets[0].typed_classes)
        return classes if len({isinstance(label, str) for label in classes}) > 1 else np.sort(classes)

    def predict(self, X: Features, known: Labels | None = None) -> pd.DataFrame:
        """A column per target: the most probable class, or the mean. A known label is returned as it is.

        A survival target has its median, NaN if that is past the follow-up, and `NAME_restricted_mean`.
        """
        table, margins = self._margins(X, known)
        return self._as_given(
            outputs.predict(self.schema_, table, [m.value() for m in margins]), table, known
        )

    def _as_given(self, frame: pd.DataFrame, table: Table, known: Labels | None) -> pd.DataFrame:
        """Known numbers, with every digit that encoding them would round."""
        if known is not None and (labels := self._known(table, known)) is not None:
            for name, values in self.schema_.given_numbers(table, known, labels).items():
                frame[name] = np.where(np.isnan(values), frame[name], values)
        return frame

    @available_if(lambda self: self.targets not in ("real", "count"))
    def predict_proba(self, X: Features, known: Labels | None = None) -> pd.DataFrame:
        """Columns (target, class), for the binary, categorical and ordinal targets."""
        table, margins = self._margins(X, known)
        frame = outputs.predict_proba(self.schema_, table, [margin.masses for margin in margins])
        if not hasattr(self, "classes_"):
            return frame
        return Probabilities(
            frame.iloc[:, [self.schema_.targets[0].classes.index(c) for c in self.classes_.tolist()]]
        )

    def predict_interval(self, X: Features, prob: float = 0.9, known: Labels | None = None) -> pd.DataFrame:
        """Columns (target, "lower") and (target, "upper"), for the real, count and survival targets."""
        check_prob(prob)
        table, margins = self._margins(X, known)
        return outputs.predict_interval(self.schema_, table, intervals(margins, prob))

    def predict_table(self, X: Features, prob: float = 0.9, known: Labels | None = None) -> pd.DataFrame:
        """All three in one pass, as flat columns: `sick`, `sick_p_yes`, `bmi`, `bmi_lower`, `bmi_upper`."""
        check_prob(prob)
        table, margins = self._margins(X, known)
        frame = outputs.predict_table(
            self.schema_, table, [m.value() for m in margins], intervals(margins, prob)
        )
        return self._as_given(frame, table, known)

    def predict_survival(
        self, X: Features, times: Sequence[float] | Array, known: Labels | None = None
    ) -> pd.DataFrame:
        """Columns (target, time): the probability of no event by then. It is NaN past the follow-up."""
        return curves.survival(self.schema_, *self._margins(X, known), times)

    def predict_incidence(
        self, X: Features, times: Sequence[float] | Array, known: Labels | None = None
    ) -> pd.DataFrame:
        """Columns (target, cause, time): cumulative incidences, which add up with survival to 1."""
        return curves.incidence(self.schema_, *self._margins(X, known), times)

    def predict_parquet(
        self, path: FilePath, output: FilePath, prob: float = 0.9, id: str | None = None
    ) -> None:
        """Write `predict_table` for a Parquet file or folder to a Parquet or CSV file, a batch at a time.

        The first column is `id`, or else the index that pandas saved, or else `row`, which counts from 1.
        """
        check_is_fitted(self)
        predict = partial(self.predict_table, prob=prob)
        import_module("pmtl_bayes.io.streaming").write_answers(
            predict, Path(path), Path(output), id, self.progress
        )

    def sample(
        self, X: Features, draws: int = 200, random_state: Seed = None, known: Labels | None = None
    ) -> xarray.Dataset:
        """Joint predictive draws: an `xarray.Dataset` with a variable per target, over draw and row."""
        table, rows = self._read(X)
        check_draws(draws, len(rows) * len(self.schema_.heads))
        labels, margins = self._known(table, known), self.fitted_.margins(rows)
        given = np.full((len(rows), len(margins)), np.nan) if labels is None else labels
        drawn = self.fitted_.joint(labels).sample(margins, given, draws, generator(random_state))
        return outputs.sample(self.schema_, table, drawn)

    def score(self, X: Features, y: Labels, sample_weight: Column = None) -> float:
        """The mean log predictive density of the known labels, in the targets' own units."""
        table, margins = self._margins(X, None)
        labels = self.schema_.labels(table, y)
        weights = read_weights(table, sample_weight)[:, None] * ~np.isnan(labels)
        if not weights.any():
            raise InputError("y has no known label to score")
        density = log_densities(margins, labels) + self.schema_.log_jacobian(labels)
        return float(np.average(np.where(weights > 0, density, 0), weights=weights))
