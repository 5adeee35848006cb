"""The estimator's answers about the missing cells."""

from typing import Any

import pandas as pd

from pmtl_bayes.data.completion import check_prob
from pmtl_bayes.data.limits import check_draws
from pmtl_bayes.inputs import Features, Seed
from pmtl_bayes.methods.state import State
from pmtl_bayes.options import generator


class Imputation(State):
    def impute(self, X: Features) -> Any:
        """X with each gap at its mean or its most probable category; observed cells are unchanged."""
        table, rows = self._read(X)
        return self.schema_.fill(table, *self.fitted_.complete(rows))

    def impute_interval(self, X: Features, prob: float = 0.9) -> pd.DataFrame:
        """Columns (column, "lower") and (column, "upper"), for the numeric columns."""
        check_prob(prob)
        table, rows = self._read(X)
        return self.schema_.interval(table, *self.fitted_.complete(rows), prob)

    def impute_draws(self, X: Features, draws: int = 20, random_state: Seed = None) -> list[Any]:
        """Multiple imputation: copies of X, each with all its gaps drawn jointly, for Rubin's rules."""
        table, rows = self._read(X)
        check_draws(draws, len(rows) * sum(block.shape[1] for block in rows.blocks))
        drawn = self.fitted_.draws(rows, draws, generator(random_state))
        return [self.schema_.decode(table, blocks) for blocks in drawn]
