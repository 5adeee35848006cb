"""The presets through the estimator, with every engine and option."""

import io
import zipfile

import numpy as np
import pandas as pd
import pytest

from pmtl_bayes import InputError, PartialMultiTask
from pmtl_bayes.evaluation import evaluate

pytestmark = pytest.mark.filterwarnings("ignore::pmtl_bayes.errors.FitWarning")
OPTIONS = {
    "svi": {"preset": "gpmt", "latent_size": 8, "missingness": "informative"},
    "map": {"preset": "gpmt-i", "latent_size": 8, "completion": "mixture", "basis": "kernel"},
    "bgd": {"preset": "gpmt-u", "latent_size": 2},
    "nuts": {"preset": "gpmt", "latent_size": 2, "chains": 1, "draws": 50},
}


@pytest.fixture(scope="module", params=OPTIONS)
def model(request, clinic):
    (X, y, _), _, kinds = clinic
    return PartialMultiTask(targets=kinds, inference=request.param, **OPTIONS[request.param]).fit(X, y)


def test_every_kind_of_target_is_predicted_well(model, clinic):
    scores = evaluate(model, *clinic[1][:2])
    assert (scores["log_loss"] < scores["base_log_loss"] - 0.1).all()
    assert 0.8 < scores.loc["weight", "coverage"] < 0.98


def test_a_missing_view_is_completed_with_honest_spread(model, clinic):
    X, _, scan = clinic[1]
    lacking, filled = scan.index.difference(X["scan"].index), model.impute(X)["scan"]
    truth = scan.loc[lacking]
    assert ((filled.loc[lacking] - truth) ** 2).sum(axis=None) < 0.6 * (truth**2).sum(axis=None)
    ends = model.impute_interval(X).loc[lacking, "scan0"]
    assert 0.75 < truth["scan0"].between(ends["lower"], ends["upper"]).mean() < 0.99
    drawn = np.stack([one["scan"].loc[lacking, "scan0"] for one in model.impute_draws(X, 5, random_state=0)])
    assert 0.82 < ((ends["lower"].to_numpy() < drawn) & (drawn < ends["upper"].to_numpy())).mean() < 0.97


def test_a_saved_model_predicts_alike_and_holds_nothing_by_row(model, clinic, tmp_path):
    (X, y, _), (new, _, _), _ = clinic
    model.save(path := tmp_path / "model.pmtl")
    loaded = PartialMultiTask.load(path)
    for method in ("predict_proba", "predict_interval", "transform"):
        pd.testing.assert_frame_equal(getattr(loaded, method)(new), getattr(model, method)(new))
    assert b"patient-" not in path.read_bytes()
    with zipfile.ZipFile(path) as archive:
        arrays = [
            np.load(io.BytesIO(archive.read(name))) for name in archive.namelist() if name.endswith("npy")
        ]
    assert not {size for array in arrays for size in array.shape} & {len(y), *map(len, X.values())}
    assert "blend" not in loaded.fitted_.assembly.posterior.samples


def test_identified_quantities_have_their_dimensions(model):
    sizes = {}
    for values, dims in model.fitted_.assembly.identified().values():
        assert np.isfinite(values).all()
        for dim, size in zip(("chain", "draw", *dims), values.shape, strict=True):
            assert sizes.setdefault(dim, size) == size
    assert (sizes["view"], sizes["output"], sizes["latent"]) == (3, 7, model.latent_size)


def test_the_variants_differ_as_the_paper_says(model):
    assembly = model.fitted_.assembly
    read = sum(assembly.spec.widths) if model.preset == "gpmt-u" else model.latent_size
    assert assembly.posterior.samples["heads"].shape[2] == read
    assert (assembly.spec.dictionary is None) == (model.preset == "gpmt-i")


def test_nuts_refuses_a_model_that_it_could_not_sample(clinic):
    (X, y, _), _, kinds = clinic
    with pytest.raises(InputError, match="lower latent_size"):
        PartialMultiTask(targets=kinds, preset="gpmt", inference="nuts", latent_size=100).fit(X, y)
