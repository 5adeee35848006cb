import subprocess
import sys
from copy import copy
from dataclasses import replace

import numpy as np
import pytest
from sklearn.exceptions import NotFittedError

from pmtl_bayes import FitWarning, PartialMultiTask
from pmtl_bayes.analysis.chains import chain_findings
from pmtl_bayes.analysis.findings import Diagnosis
from pmtl_bayes.analysis.summary import short, width
from tests.analysis import clinic


def with_posterior(model, **changes):
    changed, assembly = copy(model), model.fitted_.assembly
    assembly = replace(assembly, posterior=replace(assembly.posterior, **changes))
    changed.fitted_ = replace(model.fitted_, assembly=assembly)
    return changed


def judged(delta, divergent=0):
    diverging = np.arange(delta[..., 0].size).reshape(delta.shape[:2]) < divergent
    stats = {"diverging": diverging, "energy": np.random.default_rng(1).normal(size=delta.shape[:2])}
    return Diagnosis(tuple(chain_findings({"delta": delta, "fixed": np.ones_like(delta)}, stats)))


@pytest.fixture
def noise():
    return np.random.default_rng(0).normal(size=(4, 500, 3))


def test_independent_draws_pass_every_check(noise):
    assert {finding.level for finding in judged(noise).findings} == {"fine"}


def test_each_fault_of_a_sampler_is_named(noise):
    apart = noise + np.arange(4)[:, None, None] * [0, 0, 1]
    assert "R-hat" in str(judged(apart).problems[0]) and "in delta" in str(judged(apart).problems[0])
    assert "ESS" in str(judged(noise[:, :10].repeat(50, 1)).problems[-1])
    assert "40 of 2,000 transitions diverged" in str(judged(noise, 40).problems[0])
    assert judged(noise, 1).trusted and "diverged" in str(judged(noise, 1))
    assert "too short" in str(judged(noise[:, :3]).problems[0])
    assert judged(noise[:1]).trusted and "chains=4" in str(judged(noise[:1]))
    assert not judged(noise[:1] + np.linspace(0, 5, 500)[:, None]).trusted


@pytest.mark.filterwarnings("error")
def test_a_sound_fit_is_trusted_in_silence():
    model = clinic.fitted()
    model._warn_if_untrusted()
    assert str(model.diagnose()).startswith("This fit can be trusted.\n")


def test_only_an_optimiser_that_was_still_moving_is_warned_of():
    falling = with_posterior(
        clinic.fitted(), stats={"converged": False, "objective": np.arange(200, 100, -1)}
    )
    with pytest.warns(FitWarning, match="did not converge.*inference='map'"):
        falling._warn_if_untrusted()
    assert "cannot be trusted" in str(falling)
    level = with_posterior(clinic.fitted(), stats={"converged": False, "objective": np.full(50, 9.0)})
    assert level.diagnose().trusted and "ran out of steps" in str(level.diagnose())


def test_draws_that_are_not_finite_are_a_problem():
    samples = clinic.fitted().fitted_.assembly.posterior.samples
    broken = with_posterior(clinic.fitted(), samples=samples | {"real_noise": samples["real_noise"] * np.nan})
    assert "'real_noise' are not finite" in str(broken.diagnose().problems[0])


def test_a_point_estimate_is_said_to_be_one():
    diagnosis = with_posterior(clinic.fitted(), engine="map").diagnose()
    assert diagnosis.trusted and "no uncertainty" in diagnosis.findings[0].text


def test_scarce_labels_are_pointed_out():
    X, y = clinic.training()
    np.testing.assert_array_equal(clinic.fitted().fitted_.labelled, y.count())
    y = y.copy()
    y.iloc[20:, 1] = np.nan
    y["draw"] = np.where(np.arange(len(y)) < 3, "yes", "no")
    said = [f.text for f in PartialMultiTask(clinic.VIEWS, clinic.TARGETS).fit(X, y).diagnose().findings]
    assert "fewer than 30 labels for 'mg/dl'." in said[0] and "class of 'draw' has fewer than 5" in said[1]


def test_fit_warns_of_chains_that_are_too_short():
    X, y = clinic.training()
    with pytest.warns(FitWarning, match="Raise draws") as caught:
        PartialMultiTask(clinic.VIEWS, inference="nuts", draws=10, chains=2).fit(X[:60], y[["draw"]][:60])
    assert [warning.filename for warning in caught if warning.category is FitWarning] == [__file__]


def test_printing_and_diagnosing_import_neither_arviz_nor_matplotlib(tmp_path):
    clinic.fitted().save(tmp_path / "model.pmtl")
    code = (
        "import sys, pmtl_bayes; model = pmtl_bayes.PartialMultiTask.load(sys.argv[1]);"
        "model._warn_if_untrusted(); str(model); model._repr_html_();"
        "assert not {'arviz', 'arviz_stats', 'matplotlib', 'xarray', 'jax'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path / "model.pmtl"], check=True)


def test_the_printed_summary():
    text, rate = str(clinic.fitted()), clinic.training()[1]["mg/dl"].mean()
    assert "5 targets from 3 views, fitted on 240 rows by SVI" in text and float(
        text.split("mean ")[1].split()[0]
    ) == pytest.approx(rate, rel=0.01)
    assert all(name in text for name in clinic.VIEWS) and max(map(width, text.splitlines())) <= 100
    assert repr(clinic.fitted()).startswith("PartialMultiTask(")


def test_the_notebook_summary_escapes_names():
    html = clinic.fitted()._repr_mimebundle_()["text/html"]
    assert html == clinic.fitted()._repr_html_() and clinic.LONG in html
    assert "&lt;b&gt;$\\oops$ &amp; co" in html and "<i>" not in html


def test_before_a_fit():
    model = PartialMultiTask(inference="map")
    assert str(model) == "PartialMultiTask(inference='map')" and "sk-" in model._repr_html_()
    for call in (model.diagnose, model.to_datatree):
        with pytest.raises(NotFittedError):
            call()


def test_long_names_keep_both_ends():
    assert short("x" * 60 + " day 1") != short("x" * 60 + " day 2") and short("a\nb") == "a b"
    assert width(short("影" * 40)) <= 32 and (short(1.0), short("v1.0")) == ("1", "v1.0")
