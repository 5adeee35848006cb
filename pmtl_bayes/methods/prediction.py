"""The estimator's answers about the targets."""

from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from pmtl_bayes.data import outputs
from pmtl_bayes.data.completion import check_prob
from pmtl_bayes.data.limits import check_draws
from pmtl_bayes.errors import InputError
from pmtl_bayes.inputs import Features, FilePath, Labels, Seed
from pmtl_bayes.methods.state import State
from pmtl_bayes.options import generator


class Prediction(State):
    def predict(self, X: Features) -> pd.DataFrame:
        """A column per target: the most probable class, or the mean."""
        table, rows = self._read(X)
        return outputs.predict(self.schema_, table, self.fitted_.forecast(rows).values())

    @available_if(lambda self: self.targets not in ("real", "count"))
    def predict_proba(self, X: Features) -> pd.DataFrame:
        """Columns (target, class), for the binary, categorical and ordinal targets."""
        table, rows = self._read(X)
        return outputs.predict_proba(self.schema_, table, self.fitted_.forecast(rows).values())

    def predict_interval(self, X: Features, prob: float = 0.9) -> pd.DataFrame:
        """Columns (target, "lower") and (target, "upper"), for the real and count targets."""
        check_prob(prob)
        table, rows = self._read(X)
        return outputs.predict_interval(self.schema_, table, *self.fitted_.forecast(rows).intervals(prob))

    def predict_table(self, X: Features, prob: float = 0.9) -> pd.DataFrame:
        """All three in one pass, as flat columns: `sick`, `sick_p_yes`, `bmi`, `bmi_lower`, `bmi_upper`."""
        check_prob(prob)
        table, rows = self._read(X)
        forecast = self.fitted_.forecast(rows)
        return outputs.predict_table(self.schema_, table, forecast.values(), *forecast.intervals(prob))

    def predict_parquet(
        self,
        path: FilePath,
        output: FilePath,
        prob: float = 0.9,
        id: str | None = None,
    ) -> None:
        """Write `predict_table` for a Parquet file or folder to a Parquet or CSV file, a batch at a time.

        The first column is `id`, or else the index that pandas saved, or else `row`, which counts from 1.
        """
        check_is_fitted(self)
        predict = partial(self.predict_table, prob=prob)
        import_module("pmtl_bayes.io.streaming").write_answers(
            predict, Path(path), Path(output), id, self.progress
        )

    def sample(self, X: Features, draws: int = 200, random_state: Seed = None) -> Any:
        """Posterior predictive draws: an `xarray.Dataset` with a variable per target, over draw and row."""
        table, rows = self._read(X)
        check_draws(draws, len(rows) * len(self.schema_.heads))
        return outputs.sample(
            self.schema_, table, self.fitted_.forecast(rows).sample(draws, generator(random_state))
        )

    def score(self, X: Features, y: Labels) -> float:
        """The mean log predictive density of the known labels, in the targets' own units."""
        table, rows = self._read(X)
        density = self.fitted_.forecast(rows).log_density(self.schema_.labels(table, y))
        if np.isnan(density).all():
            raise InputError("y has no known label to score")
        return float(np.nanmean(density - np.log(self.schema_.scales)))
