import warnings

from pmtl_bayes.data.checks import review
from pmtl_bayes.data.schema import Schema
from pmtl_bayes.datasets import nhanes


def test_nhanes_is_described_by_its_views_and_targets():
    data = nhanes()
    assert data.X.shape == (8366, 86) and len(data.views) == 17
    assert list(data.X) == [column for columns in data.views.values() for column in columns]
    assert list(data.y) == list(data.targets) and data.y.index.equals(data.X.index)
    assert "National Center for Health Statistics" in data.credit


def test_nhanes_is_read_without_a_warning():
    data = nhanes()
    with warnings.catch_warnings(action="error"):
        schema = Schema.learn(data.X, data.y, data.views, data.targets)
        rows = schema.rows(data.X)
        review(schema, data.X, rows, schema.labels(data.X, data.y), None)
        for i in range(0, 8366, 100):
            schema.rows(data.X.iloc[[i]])
    for present, view in zip(rows.present.T, schema.view_names, strict=True):
        assert (present == data.X[data.views[view]].notna().any(axis=1)).all()
