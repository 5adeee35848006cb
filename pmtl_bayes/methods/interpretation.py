"""The estimator's answers about why it predicts what it does, and how surely."""

import numpy as np
import pandas as pd

from pmtl_bayes.arrays import Array
from pmtl_bayes.data.completion import check_prob
from pmtl_bayes.data.names import Label, Name
from pmtl_bayes.errors import InputError
from pmtl_bayes.inputs import Features
from pmtl_bayes.methods.state import State
from pmtl_bayes.prediction.effects import effects
from pmtl_bayes.prediction.explanation import explain
from pmtl_bayes.prediction.risks import probability_ends


class Interpretation(State):
    def predict_proba_interval(self, X: Features, prob: float = 0.9) -> pd.DataFrame:
        """Credible intervals of probabilities: columns (target, class, "lower"), and likewise "upper"."""
        check_prob(prob)
        table, rows = self._read(X)
        if not any(target.classes for target in self.schema_.targets):
            raise InputError("no target is binary, categorical or ordinal; use predict_interval")
        applies = self.schema_.applicable(table)[1]
        columns: dict[tuple[Name, Label, str], Array] = {}
        for t, ends in probability_ends(self.fitted_, rows, prob).items():
            target = self.schema_.targets[t]
            ends = np.where(applies[:, t, None, None], ends if len(target.classes) > 1 else 1.0, np.nan)
            for c, label in enumerate(target.classes):
                columns |= {
                    (target.name, label, "lower"): ends[:, c, 0],
                    (target.name, label, "upper"): ends[:, c, -1],
                }
        return pd.DataFrame(columns, table.index)

    def explain(
        self, X: Features, target: Name, by: str = "column", label: Label | None = None
    ) -> pd.DataFrame:
        """Shapley values of each column or each view of `X`, and "base". A row sums to its prediction.

        That is the mean, or the probability of the class `label`, by default the last. A survival target's is
        the restricted mean. What a row lacks contributes nothing, and "base" is the prediction from nothing.
        """
        return explain(self.schema_, self.fitted_, *self._read(X), target, by, label, self.progress)

    def effects(self, X: Features, columns: object = None, prob: float = 0.9) -> pd.DataFrame:
        """Rows (target, column): the mean change in the prediction between two values, with its interval.

        The values are the quartiles, or a category's first level and each other one. `columns` lists names or
        patterns, or maps each name to values of your own, of which the first is the reference.
        """
        check_prob(prob)
        return effects(self.schema_, self.fitted_, *self._read(X), columns, prob, self.progress)
