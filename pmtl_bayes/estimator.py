"""The estimator: users' tables in, users' tables out."""

import os
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from pmtl_bayes.analysis.methods import Inspectable
from pmtl_bayes.arrays import Array, Rows
from pmtl_bayes.assembly import HeldOut, Training
from pmtl_bayes.data import outputs
from pmtl_bayes.data.checks import review
from pmtl_bayes.data.completion import check_prob
from pmtl_bayes.data.limits import check_draws
from pmtl_bayes.data.ordering import row_hashes
from pmtl_bayes.data.schema import Schema
from pmtl_bayes.data.tables import Table, as_table
from pmtl_bayes.errors import InputError
from pmtl_bayes.io import model_file
from pmtl_bayes.options import check_options, generator, read_settings, storable
from pmtl_bayes.prediction import advice, correspondence
from pmtl_bayes.prediction.fit import fit_rows
from pmtl_bayes.prediction.fitted import Fitted
from pmtl_bayes.runtime.progress import Counted

if TYPE_CHECKING:
    from pmtl_bayes.io.streaming import Rest

LATENT = "latent_"  # the start of the name of each column of the embedding
SAVED = ("schema_", "fitted_", "metadata_", "n_features_in_")


class PartialMultiTask(Inspectable, TransformerMixin, BaseEstimator):
    """Predicts every target, with its uncertainty, from whichever views a row has.

    `X` is a DataFrame, an array, a sparse matrix, a dict of them with a table per view, or a MuData. NaN
    means missing, in `X` and in `y`. Results are indexed like `X`, in its own names, labels and units.

    Parameters
    ----------
    views : dict, optional
        Each view's columns, as names, glob patterns or positions: `{"labs": ["hdl", "lab_*"]}`. By default
        each table of a dict is a view, and a single table is one view.
    targets : dict or str, optional
        Each target's kind: "binary", "categorical", "ordinal", "real" or "count"; an ordinal's classes from
        low to high; or `{"kind": "count", "cap": 30}`. One kind alone serves every column of `y`. By
        default, kinds are inferred where there is no doubt.
    preset : str, optional
        "gpmt" is the published joint linear model. The default stacks nonlinear experts.
    inference : {"svi", "map", "nuts", "bgd", "cccp"}
        The engine. "bgd" needs a preset, and "cccp" needs coupled targets.
    missingness : {"ignorable", "informative"}
        By default an absent view means "not measured yet". "informative" also learns from which views are
        absent, which is right only if new rows go missing as the training rows did.
    mi_weight : "auto" or float
        λ in the factor λ·n·I that couples label sets by their mutual information. "auto" chooses it on
        held-out labels, and 0 switches the factor off.
    mi_pairs : list of pairs of targets, optional
        The label sets to couple.
    categorical : list, optional
        Columns, or patterns, whose numbers stand for categories.
    missing_codes : dict, optional
        Values that mean "missing", by column or pattern: `{"income": [77, 99]}`.
    applies : dict, optional
        The rows that a view or a target is for: `{"pregnancy": {"sex": ["female"], "age": {"min": 12}}}`.
    completion : {"mixture", "product"}, optional
        How the views' proposals for a missing view combine. The default model uses the mixture, which
        widens where they disagree, and a preset uses the product of Eq. 2.
    basis : {"linear", "kernel"}, optional
        The features φ of each view. The default model uses a kernel, and a preset is linear.
    latent_size : int, optional
        The size of a preset's embedding, or the most columns that `transform` returns.
    lambda1, lambda2 : float, optional
        λ1 and λ2 of the published objective. They need a preset.
    draws : int, optional
        How many posterior draws are kept; for NUTS, per chain.
    chains : int
        The chains of NUTS.
    progress : bool
        Whether long work shows a bar on a terminal or in a notebook.
    random_state : int, NumPy generator or None
        The same whole number and the same data give the same fit.

    Attributes
    ----------
    schema_ : Schema
        What was learned about the columns and the targets.
    fitted_ : Fitted
        The model on arrays.
    n_features_in_ : int
        The columns of `X`, used or not.
    metadata_ : dict
        Plain values of your own, to be saved with the model. The command line keeps its settings here.
    """

    schema_: Schema
    fitted_: Fitted
    n_features_in_: int
    metadata_: dict[str, Any]
    _held_out: HeldOut | None
    _training_rows: Array | None  # hashes, in the user's order; like `_held_out`, never saved
    _training_order: Array  # in which the fit took those rows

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
        completion: str | None = None,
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
        tags.transformer_tags.preserves_dtype = []  # the embedding is a DataFrame of float64
        tags.target_tags.required = tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Fit on rows with any gaps. `groups` keeps one person's rows together in every hold-out."""
        self._fit(X, y, groups, None)
        self._warn_if_untrusted()
        return self

    def fit_parquet(self, path: str | os.PathLike[str], groups: str | None = None) -> Self:
        """Fit on a Parquet file or folder, in memory that does not depend on its rows.

        It holds the features, the columns that `targets` names and, if `groups` is given, that column.
        """
        self._fit(
            *import_module("pmtl_bayes.io.streaming").training_data(Path(path), self.get_params(), groups)
        )
        self._warn_if_untrusted()
        return self

    def _fit(self, X: Any, y: Any, groups: Any, rest: Rest | None) -> None:
        options = self.get_params()
        check_options(options)
        rng, table = generator(self.random_state), as_table(X)
        declared = {name: options[name] for name in ("categorical", "missing_codes", "applies")}
        schema = Schema.learn(table, y, self.views, self.targets, groups=groups, **declared)
        settings = read_settings(options, schema)
        rows, labels, members = schema.rows(table), schema.labels(table, y), schema.groups(table, groups)
        review(schema, table, rows, labels, members)
        training = Training(rows, labels, schema.heads, members, settings, rng)
        if rest:
            batches = rest.encoded(schema)
            further = (replace(training, rows=batch, labels=y, groups=None) for batch, y in batches)
            training = replace(training, further=Counted(further, len(batches)))
        fitted, held_out, order = fit_rows(training)
        fitted = replace(fitted, rows=len(rows) + len(rest or ()))
        # One update, after all that can fail, so that an error or an interrupt leaves an earlier fit whole.
        state = {"schema_": schema, "fitted_": fitted, "metadata_": {}, "n_features_in_": len(table.names)}
        self.__dict__.update(
            state, _held_out=held_out, _training_rows=row_hashes(rows), _training_order=order
        )

    def _read(self, X: Any) -> tuple[Table, Rows]:
        check_is_fitted(self)
        table = as_table(X)
        return table, self.schema_.rows(table)

    def predict(self, X: Any) -> pd.DataFrame:
        """A column per target: the most probable class, or the mean."""
        table, rows = self._read(X)
        return outputs.predict(self.schema_, table, self.fitted_.forecast(rows).values())

    @available_if(lambda self: self.targets not in ("real", "count"))
    def predict_proba(self, X: Any) -> pd.DataFrame:
        """Columns (target, class), for the binary, categorical and ordinal targets."""
        table, rows = self._read(X)
        return outputs.predict_proba(self.schema_, table, self.fitted_.forecast(rows).values())

    def predict_interval(self, X: Any, prob: float = 0.9) -> pd.DataFrame:
        """Columns (target, "lower") and (target, "upper"), for the real and count targets."""
        check_prob(prob)
        table, rows = self._read(X)
        return outputs.predict_interval(self.schema_, table, *self.fitted_.forecast(rows).intervals(prob))

    def predict_table(self, X: Any, prob: float = 0.9) -> pd.DataFrame:
        """All three in one pass, as flat columns: `sick`, `sick_p_yes`, `bmi`, `bmi_lower`, `bmi_upper`."""
        check_prob(prob)
        table, rows = self._read(X)
        forecast = self.fitted_.forecast(rows)
        return outputs.predict_table(self.schema_, table, forecast.values(), *forecast.intervals(prob))

    def predict_parquet(
        self,
        path: str | os.PathLike[str],
        output: str | os.PathLike[str],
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
        drawn = self.fitted_.draws(rows, draws, generator(random_state))
        return [self.schema_.decode(table, blocks) for blocks in drawn]

    def transform(self, X: Any) -> pd.DataFrame:
        """The latent embedding: h under a preset, or else the leading directions of the fused experts."""
        table, rows = self._read(X)
        return pd.DataFrame(self.fitted_.embed(rows), table.index).add_prefix(LATENT)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The columns of `transform`. With it, `set_output` works here and in a pipeline."""
        check_is_fitted(self)
        width = self.fitted_.embed(self.schema_.rows(self.schema_.blank(1))).shape[1]
        return np.array([f"{LATENT}{k}" for k in range(width)], object)

    def next_view(self, X: Any, costs: Any = None, targets: Any = None) -> pd.DataFrame:
        """A column per view: the expected information about the targets, in nats per unit of cost.

        It is NaN where the row has the view, where the view does not apply, and where `costs` leaves it out.
        """
        table, rows = self._read(X)
        gains = advice.next_view(self.schema_, self.fitted_, table, rows, costs, targets, self.progress)
        return gains.iloc[:, self.schema_.listed]

    def view_worth(self, X: Any) -> pd.DataFrame:
        """Views by targets: the mean information, in nats, that each view adds to a row's other views."""
        table, rows = self._read(X)
        worth = advice.view_worth(self.schema_, self.fitted_, table, rows, self.progress)
        return worth.iloc[self.schema_.listed]

    def uncertainty(self, X: Any) -> pd.DataFrame:
        """Columns (target, source): shares of predictive variance from noise, weights and missing views."""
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
        state = {name: getattr(self, name) for name in SAVED}
        model_file.save(path, {"options": storable(options), "state": state})

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a saved model. Nothing in the file is run."""
        match model_file.load(path):
            case {"options": dict(options), "state": dict(state)} if state.keys() >= set(SAVED):
                if unknown := sorted(options.keys() - cls().get_params()):
                    raise InputError(
                        f"{path} has the option {unknown[0]!r}, which is newer; upgrade pmtl-bayes"
                    )
                model = cls(**options)
                model.__dict__.update(
                    {name: state[name] for name in SAVED}, _held_out=None, _training_rows=None
                )
                return model
        raise InputError(f"{path} holds no fitted model")
