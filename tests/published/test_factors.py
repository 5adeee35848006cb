"""Factors without labels, where one is shared and one belongs to a single view."""

import numpy as np
import pandas as pd
import pytest

from pmtl_bayes import InputError, PartialMultiTask, plots


def omics(n, seed):
    rng = np.random.default_rng(seed)
    truth, ids = rng.normal(size=(n, 2)), [f"s{k}" for k in range(n)]
    rna = truth @ np.repeat([[2, 0], [0, 1.5]], [8, 4], 1) + rng.normal(size=(n, 12))
    protein = 10 * (truth[:, :1] * np.full(6, -2) + rng.normal(size=(n, 6)))
    return {
        name: pd.DataFrame(x, ids).add_prefix(name) for name, x in {"rna": rna, "protein": protein}.items()
    }, truth


@pytest.fixture(scope="module")
def model():
    return PartialMultiTask(preset="gpmt", latent_size=2).fit(omics(400, 0)[0])


def test_new_rows_are_placed_and_the_shared_factor_is_shown(model):
    X, truth = omics(500, 1)
    factors, shares, loadings = model.transform(X), model.variance_explained(X), model.loadings()
    assert (np.abs(np.corrcoef(factors.T, truth.T).diagonal(2)) > 0.9).all()
    assert (shares["latent_0"] > 0.45).all() and shares.at["protein", "latent_1"] < 0.02 < shares.at[
        "rna", "latent_1"
    ]
    slopes = np.linalg.lstsq(factors - factors.mean(), X["protein"])[0].T
    np.testing.assert_allclose(loadings.loc[X["protein"].columns, "latent_0"], slopes[:, 0], rtol=0.2)
    x = X["protein"] - X["protein"].mean()
    left = x - np.outer(factors["latent_0"] - factors["latent_0"].mean(), loadings.loc[x.columns, "latent_0"])
    assert shares.at["protein", "latent_0"] == pytest.approx(1 - (left.var() / x.var()).mean(), abs=0.01)
    assert model.transform({"protein": X["protein"]})["latent_0"].corr(factors["latent_0"]) > 0.95


def test_it_is_saved_and_imputes_but_does_not_predict(model, tmp_path):
    X = omics(20, 1)[0]
    model.save(tmp_path / "model.pmtl")
    loaded = PartialMultiTask.load(tmp_path / "model.pmtl")
    pd.testing.assert_frame_equal(loaded.loadings(), model.loadings())
    assert loaded.impute({"rna": X["rna"]})["protein"].corrwith(X["protein"]).mean() > 0.6
    drawn = plots.variance_explained(loaded, X).axes[0].images[0].get_array()
    np.testing.assert_allclose(drawn, model.variance_explained(X), atol=1e-6)
    assert "loadings" in loaded.to_datatree()["posterior"] and "0 targets" in str(loaded)
    for call in (loaded.predict, loaded.sample, loaded.next_view, loaded.view_worth, loaded.effects):
        with pytest.raises(InputError, match="without y"):
            call(X)
    with pytest.raises(InputError, match="requires y"):
        PartialMultiTask().fit(X)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_mudata_gets_them_where_muon_looks(model):
    mudata, anndata = pytest.importorskip("mudata"), pytest.importorskip("anndata")
    data = mudata.MuData({name: anndata.AnnData(x) for name, x in reversed(omics(30, 1)[0].items())})
    model.write_factors(data)
    np.testing.assert_allclose(data.obsm["X_mofa"], model.transform(data))
    np.testing.assert_allclose(data.varm["LFs"], model.loadings().loc[data.var_names])
