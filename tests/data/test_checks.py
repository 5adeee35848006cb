import warnings

import numpy as np
import pandas as pd
import pytest

from pmtl_bayes.data.checks import review
from pmtl_bayes.data.schema import Schema
from pmtl_bayes.errors import DataWarning, InputError


def said(X, y, views=None, groups=None, **options):
    """Every warning of a fit's data layer."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        schema = Schema.learn(X, y, views, **options)
        review(schema, X, schema.rows(X, training=True), schema.labels(X, y), schema.groups(X, groups))
    assert all(warning.category is DataWarning for warning in caught)
    return [str(warning.message) for warning in caught]


@pytest.mark.parametrize("n", [10, 60, 2000])
@pytest.mark.parametrize("width", [1, 3, 8, 40])
@pytest.mark.parametrize("kind", ["normal", "lognormal", "likert", "poisson", "binary"])
def test_ordinary_data_raises_no_alarm(n, width, kind):
    rng = np.random.default_rng(n + width)
    z = (rng.normal(size=(n, 3)) @ rng.normal(size=(3, width)) + rng.normal(size=(n, width))) / 2
    X = {
        "normal": z,
        "lognormal": np.exp(z),
        "likert": np.round(z + 3).clip(1, 5),
        "poisson": rng.poisson(np.exp(z / 2)),
        "binary": z > 0,
    }[kind]
    y = pd.DataFrame({"b": 2 * z[:, 0] > rng.logistic(size=n), "r": z[:, 0] + rng.normal(size=n) / 2})
    truly_idle = (
        ("duplicated", "constant", "outside") if n == 10 else ()
    )  # ten coarse cells can be alike by chance
    assert [message for message in said(X, y) if not any(word in message for word in truly_idle)] == []


def test_an_id_among_the_numbers_is_pointed_out_and_a_measurement_is_not(clinic):
    (X, y, *_), rng = clinic, np.random.default_rng(1)
    X = X.assign(income=rng.choice(10**6, 200, replace=False), steps=rng.integers(300, size=200))
    (message,) = said(X.assign(SEQN=93703 + rng.choice(300, 200, replace=False)), y)
    assert "like an id: see column 'SEQN';" in message
    with pytest.raises(InputError, match="'patient_id' has 50 different values"):
        said(X.assign(patient_id=np.arange(200) // 4), y)


def test_tables_that_only_row_numbers_join_are_pointed_out(clinic):
    X, y = (part.reset_index(drop=True) for part in clinic[:2])
    tables = {"body": X[["waist"]], "labs": X[["hdl"]].dropna()}
    assert said(tables, y) == []
    (message,) = said(tables | {"labs": tables["labs"].reset_index(drop=True)}, y)
    assert "by row number: 'body' has 200 rows, 'labs' has 150 rows" in message


def test_idle_columns_and_views_are_each_named_once(clinic):
    X, y, views, _ = clinic
    X = X.assign(same=1, word="a", blank=np.nan, copy=X.hdl, area=X.region, scan=np.nan)
    views |= {"more": ["age", "same", "word", "blank", "copy", "area"], "mri": ["scan"]}
    view, empty, constant, duplicated = said(X, y, views)
    assert view.endswith("'mri'") and empty.endswith("'blank'") and constant.endswith("'same', 'word'")
    assert duplicated.endswith(": 'copy' repeats 'hdl', 'area' repeats 'region'")


@pytest.mark.parametrize(
    ("values", "codes"),
    [(range(1, 6), [9]), (range(1, 3), [7, 9]), (range(60), [777, 999]), (range(9), [-99])],
)
def test_a_spike_is_pointed_out_until_it_is_declared(clinic, values, codes):
    X, y, *_ = clinic
    answers = np.random.default_rng(0).choice(values, 200)
    answers[:8] = np.resize(codes, 8)
    [message] = said(X.assign(q=answers), y)
    assert f"{', '.join(map(str, codes))} in column 'q'" in message
    assert said(X.assign(q=answers), y, missing_codes={"q": codes}) == []


@pytest.mark.parametrize(
    ("leak", "target"),
    [
        (lambda y, noise: (y.ill == "yes") ^ (noise > 2.4), "ill"),
        (lambda y, noise: (y.ill == "yes") * 10 + noise, "ill"),
        (lambda y, noise: np.where(y.ill == "yes", "insulin", np.where(noise > 0, "diet", "none")), "ill"),
        (lambda y, noise: np.exp(y.cost / 20), "cost"),
    ],
)
def test_a_feature_that_gives_a_target_away_is_named(clinic, leak, target):
    X, y, *_ = clinic
    [message] = said(X.assign(leak=leak(y, np.random.default_rng(1).normal(size=200))), y)
    assert f"'leak' for '{target}';" in message


@pytest.mark.parametrize(("people", "width", "noise"), [(30, 10, 0.1), (500, 30, 0.3), (100, 300, 0)])
def test_repeated_visits_need_groups(people, width, noise):
    rng = np.random.default_rng(0)
    person = rng.permutation(people * 4) // 4
    X = rng.normal(size=(people, width))[person] + noise * rng.normal(size=(people * 4, width))
    y = rng.random(people * 4) < 0.5
    [message] = said(X, y)
    assert "near-duplicates" in message and said(X, y, groups=person) == []


def test_views_that_never_meet_are_named(clinic):
    X, y, views, _ = clinic
    [message] = said(X.assign(waist=X.waist.where(X.hdl.isna())), y, views)
    assert "not identified: 'body' and 'labs'" in message


def test_tables_that_hardly_overlap_are_named(clinic):
    X, y, *_ = clinic
    [message] = said({"a": X[["age"]][:102], "b": X[["waist"]][100:]}, y)
    assert "hardly overlap: 'a' and 'b'" in message
