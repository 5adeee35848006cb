import io
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

from pmtl_bayes import InputError, plots
from pmtl_bayes.analysis.quantities import weights
from pmtl_bayes.analysis.sample import some_labelled
from pmtl_bayes.plots.canvas import captions
from pmtl_bayes.plots.reliability import by_views
from tests.analysis import clinic

pytestmark = pytest.mark.filterwarnings("ignore:Glyph")


@pytest.fixture(scope="module")
def model():
    return clinic.fitted()


def names(labels):
    return [label.get_text() for label in labels]


def cells(figure):
    axes = figure.axes[0]
    values = axes.images[0].get_array().filled(np.nan)
    return pd.DataFrame(values, names(axes.get_yticklabels()), names(axes.get_xticklabels()))


def test_names_that_are_bad_mathtext_are_drawn_and_pyplot_is_left_alone(model):
    X, y = (part[:60] for part in clinic.new())
    before = pyplot.get_fignums()
    for figure in (
        plots.view_weights(model),
        plots.arrivals(model, X),
        plots.embedding(model, X, y, "$visits^$"),
    ):
        figure.savefig(io.BytesIO(), format="png", dpi=40)
    assert figure._repr_png_().startswith(b"\x89PNG") and pyplot.get_fignums() == before


def test_long_names_that_differ_in_the_middle_stay_apart():
    question = "Ever told by a doctor that you had {} in the last twelve months"
    found = captions([*map(question.format, ["asthma", "arthritis", "gout"]), "age"])
    assert found == ["Ever…had asthma…", "Ever…had arthritis…", "Ever…had gout…", "age"]
    one, two = captions("影" * 30 + mark + "像" * 30 for mark in "一二")
    assert "一" in one and "二" in two and len(one) <= 16
    assert len(set(captions([1, "1", "a\nb", "a b"]))) == 4


def test_calibration_follows_the_diagonal_until_the_labels_are_shuffled(model):
    def distances(y):
        panels = plots.calibration(model, X, y, ["draw", "диагноз", "mg/dl"]).axes
        assert [len(axes.lines) for axes in panels] == [4, 4]
        return [np.abs(np.diff(axes.lines[-1].get_xydata())).mean() for axes in panels]

    X, y = clinic.new()
    assert max(distances(y)) < 0.1
    assert min(distances(y.sample(frac=1, random_state=0).set_axis(y.index))) > 0.15


def test_rows_are_grouped_by_their_number_of_views():
    groups = dict(by_views(np.repeat([1, 2, 3, 4, 9], [10, 10, 10, 30, 30])))
    assert list(groups) == ["1 to 3 views (30 rows)", "4 views (30 rows)", "9 views (30 rows)"]
    assert list(dict(by_views(np.ones(5, int)))) == ["1 view (5 rows)"]


def test_the_pattern_has_each_view_s_share(model):
    X = clinic.new()[0]
    axes = plots.missing_views(model, X).axes[0]
    shares = dict(zip(names(axes.get_yticklabels()), axes.images[0].get_array().mean(1), strict=True))
    assert shares == pytest.approx({view: X[own[0]].notna().mean() for view, own in clinic.VIEWS.items()})


def test_weights_as_a_map_and_as_bars(model):
    table = cells(plots.view_weights(model))
    assert list(table)[: len(clinic.VIEWS)] == list(clinic.VIEWS)
    np.testing.assert_allclose(table, weights(model)[list(table)], rtol=1e-6)
    np.testing.assert_allclose(table.sum(axis=1), 1, rtol=1e-5)
    bars = plots.view_weights(model, "mg/dl").axes[0].patches
    np.testing.assert_allclose([bar.get_width() for bar in bars], table.loc["mg/dl"])


def test_worth_finds_the_view_that_tells(model):
    table = cells(plots.view_worth(model, clinic.new()[0][:60], ["draw", "диагноз"]))
    assert table.idxmax(axis=1).to_dict() == {"draw": "labs/blood", "диагноз": "影像"}


def test_the_graph_has_the_known_r_squared(model):
    table = cells(plots.view_graph(model, clinic.new()[0]))
    assert table.at["影像", "labs/blood"] == pytest.approx(1 / 1.64 / 1.09, abs=0.08)
    assert table[clinic.MARKUP].max() < 0.03 and np.isnan(np.diag(table)).all()


def test_the_embedding_separates_the_classes(model):
    X, y = clinic.new()
    axes = plots.embedding(model, X, y, "draw").axes[1]
    no, yes = (marks.get_offsets() for marks in axes.collections[-2:])
    assert names(axes.get_legend().get_texts()) == ["no", "yes"]
    assert len(no) + len(yes) == X.notna().any(axis=1).sum()
    assert (np.abs(no.mean(0) - yes.mean(0)) > 0.8 * no.std(0)).any()


def test_the_embedding_is_coloured_by_a_target_that_it_explains(model):
    X, y = clinic.new()
    noise = y.sample(frac=1, random_state=0).set_axis(y.index)
    figure = plots.embedding(model, X, noise.assign(**{"mg/dl": y["mg/dl"]}))
    assert figure.axes[1].get_title() == "by mg/dl"


def test_arrivals_are_the_model_s_predictions(model):
    X = clinic.new()[0].dropna()
    row = X[3:4]
    axes = plots.arrivals(model, X, row.index[0], ["影像", "labs/blood"], "draw").axes[0]
    steps = [
        row.assign(**dict.fromkeys(gone, np.nan)) for gone in (X, ["a", "b", "age", "sex"], ["age", "sex"])
    ]
    expected = [model.predict_proba(step)["draw", "yes"].item() for step in steps]
    np.testing.assert_allclose(axes.lines[0].get_xdata(), expected, rtol=1e-6)
    assert names(axes.get_yticklabels()) == ["no view", "+ 影像", "+ labs/blood"]


def test_the_heat_map_of_a_mapping_gathers_like_classes(model):
    table = pd.DataFrame([[0.1, 0.9], [0.8, 0.2], [0.3, 0.7]], ["_one", "<i>two", "$\\x$"], ["no", "yes"])
    stand_in = SimpleNamespace(schema_=model.schema_, correspondence=lambda a, b: table)
    figure = plots.correspondence(stand_in, "диагноз", "draw")
    figure.savefig(io.BytesIO(), format="png", dpi=40)
    pd.testing.assert_frame_equal(cells(figure), table.iloc[[1, 0, 2]])


def test_a_sample_keeps_rows_with_their_labels(model):
    X, y = clinic.new()
    y = y.mask(np.arange(len(y))[:, None] >= np.full(5, 50))
    tables = {view: X[columns].dropna()[::-1] for view, columns in clinic.VIEWS.items()}
    tables["labs/blood"] = X[["a", "b"]]
    some, labels = some_labelled(model.schema_, tables, y, 50)
    assert len(some) == 50 and model.score(some, labels) == pytest.approx(model.score(X, y))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"row": "nobody"}, "no row 'nobody'"),
        ({"order": ["labs"]}, "nearest match is 'labs/blood'"),
        ({"targets": ["drew"]}, "nearest match is 'draw'"),
        ({"targets": []}, "empty"),
    ],
)
def test_bad_input(model, options, message):
    with pytest.raises(InputError, match=message):
        plots.arrivals(model, clinic.new()[0], **options)
