"""The estimator: users' tables in, users' tables out."""

import os
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from pmtl_bayes import advice, correspondence, storage
from pmtl_bayes.arrays import Rows
from pmtl_bayes.data import outputs
from pmtl_bayes.data.checks import review
from pmtl_bayes.data.completion import check_prob
from pmtl_bayes.data.limits import check_draws
from pmtl_bayes.data.schema import Schema
from pmtl_bayes.data.tables import Table, as_table
from pmtl_bayes.errors import InputError
from pmtl_bayes.fitting import fit_rows
from pmtl_bayes.options import check_options, generator, read_settings


class PartialMultiTask(BaseEstimator):
    """Predicts every target, with its uncertainty, from whichever views a row has."""

    def __init__(
        self,
        views: Any = None,
        targets: Any = None,
        *,
        preset: str | None = None,
        inference: str = "svi",
        missingness: str = "ignorable",
        mi_weight: float | str = "auto",
        mi_pairs: Any = None,
        categorical: Any = None,
        missing_codes: Any = None,
        applies: Any = None,
        completion: str = "mixture",
        basis: str | None = None,
        latent_size: int | None = None,
        lambda1: float | None = None,
        lambda2: float | None = None,
        draws: int | None = None,
        chains: int = 4,
        progress: bool = True,
        random_state: Any = 0,
    ) -> None:
        self.views = views
        self.targets = targets
        self.preset = preset
        self.inference = inference
        self.missingness = missingness
        self.mi_weight = mi_weight
        self.mi_pairs = mi_pairs
        self.categorical = categorical
        self.missing_codes = missing_codes
        self.applies = applies
        self.completion = completion
        self.basis = basis
        self.latent_size = latent_size
        self.lambda1 = lambda1
        self.lambda2 = lambda2
        self.draws = draws
        self.chains = chains
        self.progress = progress
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        tags.target_tags.required = tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Fit on rows with any gaps. `groups` keeps one person's rows together in every hold-out."""
        options = self.get_params()
        check_options(options)
        rng, table = generator(self.random_state), as_table(X)
        declared = {name: options[name] for name in ("categorical", "missing_codes", "applies")}
        schema = Schema.learn(table, y, self.views, self.targets, groups=groups, **declared)
        settings = read_settings(options, schema)
        rows, labels, members = schema.rows(table), schema.labels(table, y), schema.groups(table, groups)
        review(schema, table, rows, labels, members)
        self.fitted_, self._held_out = fit_rows(
            rows, labels, schema.heads, members, self.preset, settings, rng
        )
        self.schema_, self.n_features_in_ = schema, len(table.names)
        self.metadata_: dict[str, Any] = {}
        return self

    def _read(self, X: Any) -> tuple[Table, Rows]:
        check_is_fitted(self)
        table = as_table(X)
        return table, self.schema_.rows(table)

    def predict(self, X: Any) -> pd.DataFrame:
        """A column per target: the most probable class, or the mean."""
        table, rows = self._read(X)
        return outputs.predict(self.schema_, table, self.fitted_.forecast(rows).values())

    def predict_proba(self, X: Any) -> pd.DataFrame:
        """Columns (target, class), for the binary, categorical and ordinal targets."""
        table, rows = self._read(X)
        return outputs.predict_proba(self.schema_, table, self.fitted_.forecast(rows).values())

    def predict_interval(self, X: Any, prob: float = 0.9) -> pd.DataFrame:
        """Columns (target, "lower") and (target, "upper"), for the real and count targets."""
        check_prob(prob)
        table, rows = self._read(X)
        return outputs.predict_interval(self.schema_, table, *self.fitted_.forecast(rows).intervals(prob))

    def sample(self, X: Any, draws: int = 200, random_state: Any = None) -> Any:
        """Posterior predictive draws: an `xarray.Dataset` with a variable per target, over draw and row."""
        table, rows = self._read(X)
        check_draws(draws, len(rows) * len(self.schema_.heads))
        return outputs.sample(
            self.schema_, table, self.fitted_.forecast(rows).sample(draws, generator(random_state))
        )

    def score(self, X: Any, y: Any) -> float:
        """The mean log predictive density of the known labels, in the targets' own units."""
        table, rows = self._read(X)
        density = self.fitted_.forecast(rows).log_density(self.schema_.labels(table, y))
        if np.isnan(density).all():
            raise InputError("y has no known label to score")
        return float(np.nanmean(density - np.log(self.schema_.scales)))

    def impute(self, X: Any) -> Any:
        """X with each gap at its mean or its most probable category; observed cells are unchanged."""
        table, rows = self._read(X)
        return self.schema_.fill(table, *self.fitted_.complete(rows))

    def impute_interval(self, X: Any, prob: float = 0.9) -> pd.DataFrame:
        """Columns (column, "lower") and (column, "upper"), for the numeric columns."""
        check_prob(prob)
        table, rows = self._read(X)
        return self.schema_.interval(table, *self.fitted_.complete(rows), prob)

    def impute_draws(self, X: Any, draws: int = 20, random_state: Any = None) -> list[Any]:
        """Multiple imputation: copies of X, each with all its gaps drawn jointly, for Rubin's rules."""
        table, rows = self._read(X)
        check_draws(draws, len(rows) * sum(block.shape[1] for block in rows.blocks))
        rng = generator(random_state)
        return [self.schema_.decode(table, self.fitted_.draw(rows, rng)) for _ in range(draws)]

    def transform(self, X: Any) -> pd.DataFrame:
        """The latent embedding: h under a preset, and otherwise the leading directions of the fused experts."""
        table, rows = self._read(X)
        return pd.DataFrame(self.fitted_.embed(rows), table.index).add_prefix("latent_")

    def next_view(self, X: Any, costs: Any = None, targets: Any = None) -> pd.DataFrame:
        """A column per view: the expected information about the targets, in nats per unit of cost.

        It is NaN where the row has the view, where the view does not apply, and where `costs` leaves it out.
        """
        table, rows = self._read(X)
        return advice.next_view(self.schema_, self.fitted_, table, rows, costs, targets, self.progress)

    def view_worth(self, X: Any) -> pd.DataFrame:
        """Views by targets: the mean information, in nats, that each view adds to a row's other views."""
        table, rows = self._read(X)
        return advice.view_worth(self.schema_, self.fitted_, table, rows, self.progress)

    def uncertainty(self, X: Any) -> pd.DataFrame:
        """Columns (target, source): the shares of predictive variance from noise, weights and missing views."""
        table, rows = self._read(X)
        return advice.uncertainty(self.schema_, self.fitted_, table, rows, self.progress)

    def correspondence(self, a: Any, b: Any) -> pd.DataFrame:
        """P(class of `b` | class of `a`), with a row for each class of `a`."""
        check_is_fitted(self)
        return correspondence.mean(self.schema_, self.fitted_, a, b)

    def correspondence_interval(self, a: Any, b: Any, prob: float = 0.9) -> pd.DataFrame:
        """Its credible intervals, in columns (class of `b`, "lower") and (class of `b`, "upper")."""
        check_is_fitted(self)
        return correspondence.interval(self.schema_, self.fitted_, a, b, prob)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model as one file, which holds no pickle and no training row, id or label."""
        check_is_fitted(self)
        options = self.get_params()
        if not isinstance(self.random_state, int | np.integer):
            options["random_state"] = None
        state = {name: getattr(self, name) for name in ("schema_", "fitted_", "metadata_", "n_features_in_")}
        storage.save(path, {"options": options, "state": state})

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a saved model. Nothing in the file is run."""
        saved = storage.load(path)
        model = cls(**saved["options"])
        vars(model).update(saved["state"], _held_out=None)
        return model
