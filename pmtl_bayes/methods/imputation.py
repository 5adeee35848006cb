"""The estimator's answers about the missing cells."""

import pandas as pd

from pmtl_bayes.data.completion import check_prob
from pmtl_bayes.data.limits import check_draws
from pmtl_bayes.inputs import Features, Labels, Seed
from pmtl_bayes.methods.state import State
from pmtl_bayes.options import generator


class Imputation(State):
    def impute(self, X: Features, known: Labels | None = None) -> Features:
        """X with each gap at its mean or its most probable category; observed cells are unchanged."""
        table, rows = self._read(X)
        return self.schema_.fill(table, *self.fitted_.complete(rows, self._known(table, known)))

    def impute_interval(self, X: Features, prob: float = 0.9, known: Labels | None = None) -> pd.DataFrame:
        """Columns (column, "lower") and (column, "upper"), for the numeric columns."""
        check_prob(prob)
        table, rows = self._read(X)
        return self.schema_.interval(table, *self.fitted_.complete(rows, self._known(table, known)), prob)

    def impute_draws(
        self, X: Features, draws: int = 20, random_state: Seed = None, known: Labels | None = None
    ) -> list[Features]:
        """Multiple imputation: copies of X, each with all its gaps drawn jointly, for Rubin's rules.

        Pass the outcomes of the analysis as `known`, or their relation to the filled cells is diluted.
        """
        table, rows = self._read(X)
        check_draws(draws, len(rows) * sum(block.shape[1] for block in rows.blocks))
        drawn = self.fitted_.draws(rows, self._known(table, known), draws, rng := generator(random_state))
        return [self.schema_.decode(table, blocks, rng) for blocks in drawn]
