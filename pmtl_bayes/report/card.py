"""A model card: the items of the TRIPOD+AI checklist (Collins et al., 2024) that software can fill in."""

from importlib.metadata import version

import pandas as pd

from pmtl_bayes.analysis.summary import counted, headline
from pmtl_bayes.arrays import Rows
from pmtl_bayes.data.names import abridge
from pmtl_bayes.estimator import PartialMultiTask


def model_card(model: PartialMultiTask, rows: Rows) -> pd.DataFrame:
    """`rows` are those that the report scores."""
    schema, fitted = model.schema_, model.fitted_
    counts = [None] * len(schema.targets) if fitted.labelled is None else fitted.labelled
    targets = [
        f"{t.name} ({t.kind}{'' if n is None else f', {n:,} labels'})"
        for t, n in zip(schema.targets, counts, strict=True)
    ]
    columns = sum(len(view.columns) for view in schema.views)
    absence = "is used as a predictor" if model.missingness == "informative" else "is taken to say nothing"
    items = {
        "Outcomes": abridge(targets, most=12),
        "Predictors": f"{counted(columns, 'column')} in {counted(len(schema.views), 'view')}, scaled",
        "Sample size": f"{counted(fitted.rows, 'row')} in training",
        "Missing data": f"no row is dropped, and absence {absence}; "
        f"{1 - rows.present.all(1).mean():.0%} of these rows lack a view",
        "Model": headline(model),
        "Clustering": "no site was named"
        if schema.site is None
        else f"partly pooled intercepts for {len(schema.sites)} levels of {schema.site}",
        "Class imbalance": "no correction is made, so the probabilities are those of the training population",
        "Model output": "a predictive distribution for each outcome; no threshold is chosen",
        "Model updating": "none"
        if fitted.shift is None
        else "the intercepts were recalibrated on other rows",
        "Software": f"pmtl-bayes {version('pmtl-bayes')}, "
        f"with random_state {model.random_state if isinstance(model.random_state, int) else 'not fixed'}",
    }
    return pd.DataFrame({"item": list(items), "this model": list(items.values())})
