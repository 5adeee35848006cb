import re
from copy import copy

import arviz as az
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from matplotlib import pyplot
from scipy import special

from pmtl_bayes import DataWarning, InputError, PartialMultiTask
from pmtl_bayes.analysis import observations
from pmtl_bayes.analysis.pointwise import score_and_replicate, training_positions
from pmtl_bayes.arrays import Head
from pmtl_bayes.assembly import Predictor
from pmtl_bayes.data.ordering import row_hashes
from pmtl_bayes.models.families import families, owners
from pmtl_bayes.models.fusion import priors
from pmtl_bayes.prediction.fitted import Fitted
from pmtl_bayes.prediction.forecast import Forecast
from tests.analysis import clinic

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:Estimated shape parameter")


@pytest.fixture(scope="module")
def model():
    return clinic.fitted()


@pytest.fixture(scope="module")
def tree(model):
    return model.to_datatree(*clinic.training())


@pytest.fixture(scope="module")
def sampled_tree():
    X, y = clinic.training()
    return clinic.sampled().to_datatree(X, y[["draw"]])


def scored(heads, predictor, labels, rng):
    base = Forecast.base_rates(heads, labels, np.ones(len(labels)))
    return score_and_replicate(
        Fitted(None, base, 1, None), predictor, np.zeros(len(labels), bool), labels, rng
    )


def lpd(tree):
    """The log predictive density of each label."""
    y = tree["log_likelihood"]["y"]
    found = special.logsumexp(y, axis=(0, 1), b=1 / y[..., 0].size)
    return pd.Series(found, pd.MultiIndex.from_arrays([y["row"].values, y["target"].values]))


def test_without_data_there_is_a_posterior_and_a_prior(model):
    tree = model.to_datatree()
    assert set(tree.children) == {"posterior", "prior", "optimiser", "residuals"}
    delta = tree["posterior"]["delta"]
    assert delta.dims == ("chain", "draw", "target", "expert")
    assert delta["target"].values.tolist() == list(clinic.TARGETS)
    assert {*clinic.VIEWS, "completed row"} <= set(delta["expert"].values)
    np.testing.assert_allclose(delta.sum("expert"), 1, rtol=1e-5)
    assert "диагноз=三" in tree["posterior"]["output"].values


def test_the_prior_is_the_model_s(model, tree):
    prior = tree["prior"]
    scales = np.array([target.scale for target in model.schema_.targets])
    for name, (_, scale, _, _, positive) in priors(model.fitted_.assembly.spec).items():
        if positive:
            continue
        unit = scales[owners(model.fitted_.heads)] if name == "intercept" else 1
        np.testing.assert_allclose(prior[name].std(("chain", "draw")), scale * unit, rtol=0.2)
    real = [head.kind == "real" for head in model.schema_.heads]
    noise = np.log(prior["real_noise"] / scales[real])
    assert noise.mean() == pytest.approx(-0.5, abs=0.2) and noise.std() == pytest.approx(1, abs=0.15)
    assert tree["posterior"]["real_noise"].std() < prior["real_noise"].std() / 3


def test_the_prior_predictive_follows_the_user_s_prior():
    X, y = clinic.training()
    model = PartialMultiTask(clinic.VIEWS, preset="gpmt", priors={"intercept": dist.Normal(-12, 0.1)})
    tree = model.fit(X, y[["draw"]]).to_datatree(X)
    assert tree["prior_predictive"]["draw_"].mean() < 0.05
    assert tree["prior_predictive"]["draw_"].shape == (1, 50, len(X))


def test_the_log_likelihood_has_the_known_labels_and_nothing_else(tree):
    known = clinic.training()[1].notna().stack()
    assert list(tree["log_likelihood"].data_vars) == ["y"]
    assert sorted(lpd(tree).index) == sorted(known.index[known])
    assert np.isfinite(tree["log_likelihood"]["y"]).all()


def test_the_log_likelihood_agrees_with_numpyro():
    heads = (Head("count"), Head("ordinal", 4), Head("binary", 2), Head("categorical", 3), Head("real"))
    rng = np.random.default_rng(0)
    own = {name: rng.uniform(0.5, 1, (4000, 1, 1)) for name in ("real_noise", "real_noise_slope")}
    own |= {"count_dispersion": own["real_noise"], "ordinal_gap": np.ones((4000, 1, 1, 2))}
    predictor = Predictor(rng.normal(size=(4000, 3, 7)) / 4 + 0.5, rng.random((4000, 3, 5)), own)
    labels = np.array([[0, 0, 0, 0, -1], [3, 2, 1, 1, 0.5], [1, 3, 1, 2, 2]])
    density, replica = scored(heads, predictor, labels, rng)
    for family in families(heads):
        y = labels[:, family.targets].astype(float if family.kind == "real" else int)
        expected = family.distribution(*predictor).log_prob(y)
        np.testing.assert_allclose(density[..., family.targets], expected, atol=1e-4)
    np.testing.assert_allclose((replica == labels).mean(0)[:, :4], np.exp(density).mean(0)[:, :4], atol=0.03)


def test_a_label_that_is_all_but_certain_still_varies_over_draws():
    eta = np.linspace(-60, -50, 5).reshape(5, 1, 1)
    predictor, rng = Predictor(eta, np.zeros((5, 1, 1)), {}), np.random.default_rng(0)
    density, _ = scored((Head("binary", 2),), predictor, np.zeros((1, 1)), rng)
    np.testing.assert_allclose(density, -np.exp(eta))


def test_new_rows_score_as_they_are_predicted(model):
    X, y = (part[:150] for part in clinic.new())
    tree = model.to_datatree(X, y)
    found, chances = lpd(tree).unstack(), model.predict_proba(X)["draw"]
    expected = chances["yes"].where(y["draw"] == "yes", chances["no"])
    np.testing.assert_allclose(np.exp(found["draw"]), expected[found.index], atol=0.04)
    real = y[["mg/dl"]].loc[found.index]
    assert found["mg/dl"].mean() == pytest.approx(model.score(X.loc[found.index], real), abs=0.1)
    assert not (tree["constant_data"]["held_out"] & tree["constant_data"]["has_view"].any("view")).any()


def test_training_rows_use_held_out_predictions_in_any_order(model, tree):
    X, y = clinic.training()
    assert tree["constant_data"]["held_out"].all()
    mixed = [pd.concat([old[:60], fresh[:20]])[::-1] for old, fresh in zip((X, y), clinic.new(), strict=True)]
    part = lpd(model.to_datatree(*mixed))
    both = part.index.intersection(lpd(tree).index)
    assert len(both) == y[:60].count().sum()
    np.testing.assert_allclose(part[both], lpd(tree)[both], atol=1e-4)


def test_a_loaded_model_says_that_it_flatters_its_training_rows(model, tree, tmp_path):
    model.save(tmp_path / "model.pmtl")
    with pytest.warns(DataWarning, match="loaded model has no held-out"):
        in_sample = PartialMultiTask.load(tmp_path / "model.pmtl").to_datatree(*clinic.training())
    assert lpd(in_sample).mean() > lpd(tree).mean() + 0.01


def test_loo_estimates_the_score_on_new_rows(model, tree):
    loo = az.loo(tree)
    unseen = lpd(model.to_datatree(*clinic.new())).mean()
    assert abs(loo.elpd - loo.n_data_points * unseen) < 2 * loo.se


def test_rows_with_the_same_cells_are_paired_in_order(model):
    rows = model.schema_.rows(clinic.training()[0].dropna())
    twins = copy(model)
    twins._training_rows, twins._training_order = row_hashes(rows.take([0, 1, 0])), np.arange(3)
    assert training_positions(twins, rows.take([1, 0, 2, 0, 0])).tolist() == [1, 0, -1, 2, -1]


def test_replicas_are_in_the_user_s_units(tree):
    y = clinic.training()[1]
    observed, replicas = tree["observed_data"], tree["posterior_predictive"]
    np.testing.assert_allclose(observed["mg_dl"], y["mg/dl"].dropna())
    assert replicas["mg_dl"].mean() == pytest.approx(y["mg/dl"].mean(), abs=2)
    assert replicas["mg_dl"].std() == pytest.approx(y["mg/dl"].std(), rel=0.15)
    assert replicas["_visits^$"].max() == 6
    names = tree["constant_data"]["class_name"].sel(target="диагноз").values
    assert names[observed["диагноз"]].tolist() == y["диагноз"].dropna().tolist()
    assert replicas["draw_"].dims == ("chain", "draw", "row") and observed["draw_"].attrs["target"] == "draw"


def test_without_y_every_target_is_drawn_for_every_row(model):
    X = clinic.new()[0].dropna()[:5]
    tree = model.to_datatree(X)
    assert "log_likelihood" not in tree.children and len(tree["posterior_predictive"].data_vars) == 5
    assert tree["posterior_predictive"]["row"].values.tolist() == X.index.tolist()


def test_nothing_in_a_tree_is_refused_by_netcdf(tree, sampled_tree):
    for node in (*tree.subtree, *sampled_tree.subtree):
        assert all(type(value) in (str, int) for value in node.attrs.values())
        for name, variable in node.variables.items():
            assert re.fullmatch(r"\w[^/]*", name)
            assert variable.dtype != object or {type(cell) for cell in variable.values.flat} == {str}


def test_the_data_groups_are_thinned_and_the_posterior_is_not(model, tree, monkeypatch):
    monkeypatch.setattr(observations, "GROUP_CELLS", 120 * tree["log_likelihood"].sizes["label"])
    thin = model.to_datatree(*clinic.training())
    kept = thin["log_likelihood"]["y"]
    assert kept[..., 0].size == 120 and thin["posterior"].equals(tree["posterior"])
    np.testing.assert_allclose(kept, tree["log_likelihood"]["y"].sel(draw=kept["draw"]), atol=1e-4)


def test_a_huge_site_is_left_out(model, monkeypatch):
    monkeypatch.setattr("pmtl_bayes.analysis.datatree.SITE_NUMBERS", 20)
    posterior = model.to_datatree()["posterior"]
    assert "delta_logit_by_target" in posterior.attrs["left_out"] and "delta" in posterior


def test_the_preset_reports_identified_quantities_and_the_sampler_s_statistics(sampled_tree):
    posterior = sampled_tree["posterior"]
    assert posterior["delta"].dims == ("chain", "draw", "view") and "forward" not in posterior
    assert set(sampled_tree["prior"].data_vars) == set(posterior.data_vars)
    slopes = posterior["coefficients"].mean(("chain", "draw")).sel(output="draw").to_series()
    assert slopes["labs/blood: a"] > abs(slopes[f"{clinic.MARKUP}: age"])
    assert sampled_tree["sample_stats"]["diverging"].shape == (2, 100)
    assert az.summary(sampled_tree, var_names=["delta"])["r_hat"].max() < 1.2


def test_compare_takes_trees_of_both_assemblies(model, sampled_tree):
    X, y = clinic.training()
    table = az.compare({"default": model.to_datatree(X, y[["draw"]]), "gpmt": sampled_tree}, round_to="none")
    assert (table["elpd"] > len(X) * np.log(0.5) * 0.9).all()


@pytest.mark.filterwarnings("ignore:Glyph")
def test_arviz_plots_draw(tree, sampled_tree):
    drawn = [az.plot_trace(tree, var_names=["real_noise"]), az.plot_rank(sampled_tree, var_names=["delta"])]
    drawn += [az.plot_ppc_dist(tree, var_names=["mg_dl"]), az.plot_ppc_pava(tree, var_names=["draw_"])]
    drawn += [az.plot_ppc_rootogram(tree, var_names=["_visits^$"]), az.plot_energy(sampled_tree)]
    drawn += [az.plot_ppc_dist(tree, var_names=["mg_dl"], group="prior_predictive")]
    assert all(plot.viz["figure"].item().axes[0].has_data() for plot in drawn)
    pyplot.close("all")


def test_a_point_estimate_is_one_draw():
    tree = clinic.fitted(inference="map").to_datatree(*clinic.training())
    assert tree["log_likelihood"]["y"].shape[:2] == tree["posterior"]["delta"].shape[:2] == (1, 1)


def test_bad_input(model):
    X, y = clinic.training()
    with pytest.raises(InputError, match="needs X"):
        model.to_datatree(y=y)
    with pytest.raises(InputError, match="known label"):
        model.to_datatree(X, y.mask(y.notna()))
