import json
from pathlib import Path

import pytest
from matplotlib import pyplot

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))

pytestmark = pytest.mark.filterwarnings(
    "ignore::FutureWarning", "ignore::pmtl_bayes.FitWarning", "ignore:Estimated shape parameter"
)


def code_cells(path):
    return [cell for cell in json.loads(path.read_text("utf-8"))["cells"] if cell["cell_type"] == "code"]


@pytest.fixture
def run(monkeypatch):
    """Execute a notebook at its small size, and return its variables."""
    monkeypatch.setenv("PMTL_NOTEBOOK_SMALL", "1")

    def run(name):
        variables = {}
        for cell in code_cells(NOTEBOOKS[0].with_stem(name)):
            exec(compile("".join(cell["source"]), f"{name}, {cell['id']}", "exec"), variables)
        return variables

    yield run
    pyplot.close("all")


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_is_small_stores_its_output_and_has_a_test(path):
    cells = code_cells(path)
    assert [cell["execution_count"] for cell in cells] == list(range(1, len(cells) + 1))
    assert path.stat().st_size < 500_000 and f"test_{path.stem}" in globals()


def test_clinical_study(run):
    variables = run("clinical_study")
    concordance = variables["result"].scores.loc[("survival", "concordance")]
    assert concordance["lower"] > 0.5 and concordance["estimate"] > 0.57
    assert 'kind = "survival"' in (variables["folder"] / "pmtl.toml").read_text()


def test_multi_omics(run):
    variables = run("multi_omics")
    assert (variables["agreement"].max(axis=1) > 0.6).all() and variables["scores"].at[
        "subtype", "error"
    ] < 0.2


def test_posterior_analysis(run):
    found = run("posterior_analysis")
    assert found["comparison"].index[0] == "with hba1c"


def test_next_view(run):
    results = run("next_view")["results"]
    assert results.at["as advised", "log loss"] < results.at["nothing", "log loss"]
    assert results.at["as advised", "mean cost"] < results.at["everything", "mean cost"] / 2


def test_two_taxonomies(run):
    variables = run("two_taxonomies")
    errors, found = variables["scores"]["error"], variables["found"]
    assert errors["coupled", "shape"] < errors["alone", "shape"]
    assert (found["learned"] == found["true"]).sum() >= 8
