"""The estimator's advice on what to measure."""

import pandas as pd

from pmtl_bayes.errors import require_targets
from pmtl_bayes.inputs import Costs, Features, Labels
from pmtl_bayes.methods.state import State
from pmtl_bayes.prediction import advice


class Advice(State):
    def next_view(
        self, X: Features, costs: Costs = None, targets: object = None, known: Labels | None = None
    ) -> pd.DataFrame:
        """A column per view: the expected information about the targets, in nats per unit of cost.

        It is NaN where the row has the view, where the view does not apply, and where `costs` leaves it out.
        A target that `costs` names gets a column too: what its label would tell about the others.
        """
        table, rows = self._read(X)
        require_targets(self.schema_.targets)
        labels = self._known(table, known)
        return advice.next_view(
            self.schema_, self.fitted_, table, rows, labels, costs, targets, self.progress
        )

    def view_worth(self, X: Features) -> pd.DataFrame:
        """Views by targets: the mean information, in nats, that each view adds to a row's other views."""
        table, rows = self._read(X)
        require_targets(self.schema_.targets)
        worth = advice.view_worth(self.schema_, self.fitted_, table, rows, self.progress)
        return worth.iloc[self.schema_.listed]

    def uncertainty(self, X: Features) -> pd.DataFrame:
        """Columns (target, source): shares of predictive variance from noise, weights and missing views."""
        table, rows = self._read(X)
        return advice.uncertainty(self.schema_, self.fitted_, table, rows, self.progress)
