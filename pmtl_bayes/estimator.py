"""The estimator: users' tables in, users' tables out."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import ClassifierTags, Tags
from sklearn.utils.validation import check_is_fitted

from pmtl_bayes.assembly import Training
from pmtl_bayes.data.names import Name
from pmtl_bayes.data.ordering import row_hashes
from pmtl_bayes.data.privacy import FEWEST_PEOPLE
from pmtl_bayes.data.training import encode_training
from pmtl_bayes.errors import InputError
from pmtl_bayes.inference.sampling import effective
from pmtl_bayes.inputs import Column, Features, FilePath, Labels, Priors, Seed
from pmtl_bayes.io import model_file
from pmtl_bayes.methods.advice import Advice
from pmtl_bayes.methods.imputation import Imputation
from pmtl_bayes.methods.inspection import Inspection
from pmtl_bayes.methods.interpretation import Interpretation
from pmtl_bayes.methods.prediction import Prediction
from pmtl_bayes.methods.structure import Structure
from pmtl_bayes.options import check_options, generator, read_priors, read_settings, storable
from pmtl_bayes.prediction.recalibration import recalibrated
from pmtl_bayes.runtime.deferred import imported

if TYPE_CHECKING:
    from pmtl_bayes.io.streaming import Rest

SAVED = ("schema_", "fitted_", "metadata_", "n_features_in_")


class PartialMultiTask(
    Prediction, Imputation, Advice, Interpretation, Structure, Inspection, TransformerMixin, BaseEstimator
):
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
        low to high; `{"kind": "count", "cap": 30}`; or
        `{"kind": "survival", "time": "days", "event": "died"}`.
        One kind alone serves every column of `y`. By default, kinds are inferred where there is no doubt.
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
    site : str, optional
        A column of `X`, such as the hospital, whose levels get partly pooled intercepts.
    priors : dict, optional
        NumPyro distributions by site name, in place of the default priors.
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
    classes_ : ndarray
        Where the only target is discrete: its classes, sorted as the columns of `predict_proba` then are.
    metadata_ : dict
        Plain values of your own, to be saved with the model. The command line keeps its settings here.
    """

    transform = Structure.transform  # scikit-learn's `set_output` wraps only a class's own method

    # Without its groups a fit would be overconfident, so routing passes them on unasked.
    __metadata_request__fit = {"groups": True}
    __metadata_request__predict = __metadata_request__predict_proba = {"known": None}

    def __init__(
        self,
        views: Mapping | None = None,
        targets: Mapping | str | None = None,
        *,
        preset: str | None = None,
        inference: str = "svi",
        missingness: str = "ignorable",
        mi_weight: float | str = "auto",
        mi_pairs: Sequence[tuple[Name, Name]] | None = None,
        categorical: Sequence[Name] | None = None,
        missing_codes: Mapping[Name, object] | None = None,
        applies: Mapping[Name, Mapping[Name, object]] | None = None,
        site: Name = None,
        priors: Priors | None = None,
        completion: str | None = None,
        basis: str | None = None,
        latent_size: int | None = None,
        lambda1: float | None = None,
        lambda2: float | None = None,
        draws: int | None = None,
        chains: int = 4,
        progress: bool = True,
        random_state: Seed = 0,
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
        self.site = site
        self.priors = priors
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
        if hasattr(self, "classes_"):  # only once fitted, since stratified splits refuse unknown labels
            tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        return tags

    def fit(
        self, X: Features, y: Labels | None = None, groups: Column = None, sample_weight: Column = None
    ) -> Self:
        """Fit on rows with any gaps.

        `groups` keeps one person's rows together in every hold-out. `sample_weight` says how many people
        each row stands for, relative to the others. Either may be the name of a column of `X`.
        Without `y`, a preset learns the factors of the views alone.
        """
        self._fit(X, y, groups, sample_weight, None)
        self._warn_if_untrusted()
        return self

    def fit_parquet(
        self, path: FilePath, groups: str | None = None, sample_weight: str | None = None
    ) -> Self:
        """Fit on a Parquet file or folder, in bounded memory.

        It holds the features, the columns that `targets` names, and any that `groups` and `sample_weight` do.
        """
        streaming = import_module("pmtl_bayes.io.streaming")
        self._fit(*streaming.training_data(Path(path), self.get_params(), groups, sample_weight))
        self._warn_if_untrusted()
        return self

    def _fit(self, X: Features, y: Labels, groups: Column, sample_weight: Column, rest: Rest | None) -> None:
        options = self.get_params()
        check_options(options)
        rng = generator(self.random_state)
        schema, table, kept, rows, labels, members, weights = encode_training(
            X, y, groups, sample_weight, options
        )
        training = Training(rows, labels, schema.heads, members, read_settings(options, schema), rng)
        if np.ptp(weights):
            training = replace(training, weights=effective(weights).astype("float32"))
        if rest:
            training = rest.joined(training, schema, kept, effective(weights)[0] / weights[0])
        fitted, held_out, order = imported("pmtl_bayes.prediction.fit").fit_rows(training)
        fitted = replace(fitted, rows=len(rows) + len(rest or ()))
        # One update, after all that can fail, so that an error or an interrupt leaves an earlier fit whole.
        state = {"schema_": schema, "fitted_": fitted, "metadata_": {}, "n_features_in_": len(table.names)}
        self.__dict__.update(
            state, _held_out=held_out, _training_rows=row_hashes(rows), _training_order=order
        )

    def recalibrate(self, X: Features, y: Labels) -> Self:
        """A copy for a new site, with its intercepts moved as far as a few labelled rows call for."""
        table, rows = self._read(X)
        if np.isnan(labels := self.schema_.labels(table, y)).all():
            raise InputError("y has no known label to recalibrate on")
        labels[:, (~np.isnan(labels)).sum(0) < FEWEST_PEOPLE] = np.nan
        if np.isnan(labels).all():
            raise InputError(f"recalibrating takes at least {FEWEST_PEOPLE} labels of a target")
        twin = copy.copy(self)
        twin.fitted_, twin.metadata_ = recalibrated(self.fitted_, rows, labels), dict(self.metadata_)
        return twin

    def save(self, path: FilePath) -> None:
        """Write the fitted model as one file, which holds no pickle and no training row, id or label.

        An existing file is replaced only if it is a model too.
        """
        check_is_fitted(self)
        options = self.get_params()
        if not isinstance(self.random_state, int | np.integer):
            options["random_state"] = None
        state, priors = {name: getattr(self, name) for name in SAVED}, read_priors(options.pop("priors"))
        model_file.save(path, {"options": storable(options), "priors": priors, "state": state})

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """Read a saved model. Nothing in the file is run."""
        match saved := model_file.load(path):
            case {"options": dict(options), "state": dict(state)} if state.keys() >= set(SAVED):
                if unknown := sorted(options.keys() - cls().get_params()):
                    raise InputError(
                        f"{path} has the option {unknown[0]!r}, which is newer; upgrade pmtl-bayes"
                    )
                priors = {prior.site: prior.distribution() for prior in saved.get("priors", ())}
                model = cls(**options, priors=priors or None)
                model.__dict__.update(
                    {name: state[name] for name in SAVED}, _held_out=None, _training_rows=None
                )
                return model
        raise InputError(f"{path} holds no fitted model")
