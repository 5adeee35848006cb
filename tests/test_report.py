import base64
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest

from pmtl_bayes import InputError, PartialMultiTask
from pmtl_bayes.evaluation import evaluate
from pmtl_bayes.report import page as report_page
from tests.analysis import clinic

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")


class Page(HTMLParser):
    """A report's tags, its words, and the words in each picture."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.words, self.pictures = set(), [], []
        self.feed(path.read_text("utf-8"))
        self.text = " ".join(" ".join(self.words).split())

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        if source := dict(attrs).get("src"):
            svg = base64.b64decode(source.removeprefix("data:image/svg+xml;base64,"), validate=True)
            self.pictures.append(" ".join(ElementTree.fromstring(svg).itertext()))

    def handle_data(self, data):
        self.words.append(data)


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "page.html"
    clinic.fitted().report(*clinic.new(), path)
    return Page(path)


def test_the_page_is_whole_in_itself(page):
    assert len(page.pictures) == 12 and not page.tags & {"script", "link", "a", "iframe"}
    assert "This fit can be trusted" in page.text and "flatter" not in page.text


def test_the_scores_stand_beside_the_base_rate(page):
    for score in evaluate(clinic.fitted(), *clinic.new()).itertuples():
        assert f"{score.log_loss:.3f} ({score.base_log_loss:.3f})" in page.text


def test_users_text_stays_text_and_no_id_is_shown(page):
    assert all(name in page.words for name in (*clinic.VIEWS, *clinic.TARGETS)) and "i" not in page.tags
    assert any(all(name in picture for name in clinic.VIEWS) for picture in page.pictures)
    assert "patient-" not in page.text + "".join(page.pictures)


def test_training_rows_are_pointed_out_and_many_rows_are_sampled(tmp_path, monkeypatch):
    monkeypatch.setattr(report_page, "ROWS", 50)
    clinic.fitted().report(*clinic.training(), tmp_path / "page.html")
    text = Page(tmp_path / "page.html").text
    assert "100% of these rows" in text and "a sample of 50 of the 240 rows" in text


def test_one_row_with_a_loaded_model(tmp_path):
    clinic.fitted().save(tmp_path / "model.pmtl")
    X, y = (part[:1] for part in clinic.new())
    PartialMultiTask.load(tmp_path / "model.pmtl").report(X, y, tmp_path / "page.html")
    page = Page(tmp_path / "page.html")
    assert "a model file cannot tell" in page.text and "too few labels" in page.pictures[0]


def test_one_view_and_one_target_from_arrays(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(120, 3))
    y = X[:, 0] + rng.normal(size=120) / 2
    PartialMultiTask(inference="map").fit(X[:60], y[:60]).report(X[60:], y[60:], tmp_path / "page.html")
    page = Page(tmp_path / "page.html")
    assert len(page.pictures) == 8 and "1 of 1" in page.text and "point estimate" in page.text


def test_a_failure_leaves_the_earlier_page(tmp_path):
    X, y = clinic.new()
    (tmp_path / "page.html").write_text("earlier")
    with pytest.raises(InputError, match="no known label"):
        clinic.fitted().report(X, y.mask(y.notna()), tmp_path / "page.html")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]
