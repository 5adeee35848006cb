"""The identified quantities of either assembly, and the user's names for their axes."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pmtl_bayes.data.schema import Schema
from pmtl_bayes.models.likelihoods import families
from pmtl_bayes.stacked.identified import COORDINATES


def distinct(names: Iterable[Any]) -> list[str]:
    """Names as text, with "_" added to one that is already taken."""
    taken: dict[str, None] = {}
    for name in map(str, names):
        while name in taken:
            name += "_"
        taken[name] = None
    return list(taken)


def expert_names(model: Any) -> list[str]:
    """What δ weighs: the views, and in the default model the experts after them."""
    return distinct([*model.schema_.view_names, *model.fitted_.assembly.expert_names])


def weights(model: Any) -> pd.DataFrame:
    """The posterior mean of δ, with a row for each target. Under a preset the rows are all the same."""
    names, targets = expert_names(model), pd.Index(model.schema_.target_names, tupleize_cols=False)
    delta = model.fitted_.assembly.posterior.samples["delta"].mean((0, 1), dtype=float)
    return pd.DataFrame(np.broadcast_to(delta, (len(targets), len(names))), targets, names)


def _outputs(schema: Schema) -> list[str]:
    names: list[object] = []
    for target in schema.targets:
        classes = [*target.classes, "other"][: target.head.classes]
        names += [f"{target.name}={c}" for c in classes] if target.kind == "categorical" else [target.name]
    return distinct(names)


def _features(schema: Schema) -> list[str]:
    names = []
    for view in schema.views:
        names += [f"{view.name}: {view.columns[k]}" for k in view.numeric]
        for k, category in view.categories.items():
            names += [f"{view.name}: {view.columns[k]}={c}" for c in category.levels[-category.width :]]
    return distinct(names)


def coordinates(model: Any) -> dict[str, Sequence[str]]:
    """The labels of every axis that has them."""
    schema: Schema = model.schema_
    views, targets = distinct(schema.view_names), distinct(schema.target_names)
    return {
        "view": views,
        "source": views,
        "expert": expert_names(model),
        "target": targets,
        "output": _outputs(schema),
        "feature": _features(schema),
        **{f"{f.kind}_target": [targets[t] for t in f.targets] for f in families(schema.heads)},
        **COORDINATES,
    }
