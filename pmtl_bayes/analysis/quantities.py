"""The identified quantities of either assembly, and the user's names for their axes."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from pmtl_bayes.arrays import Array, Head
from pmtl_bayes.assembly import Identified
from pmtl_bayes.data.counts import Counts
from pmtl_bayes.data.schema import Schema
from pmtl_bayes.methods.state import State
from pmtl_bayes.models.families import families, owners


def distinct(names: Iterable[object]) -> list[str]:
    """Names as text, with "_" added to one that is already taken."""
    taken: dict[str, None] = {}
    for name in map(str, names):
        while name in taken:
            name += "_"
        taken[name] = None
    return list(taken)


def expert_names(model: State) -> list[str]:
    """What δ weighs: the views, and in the default model the experts after them."""
    return distinct([*model.schema_.view_names, *model.fitted_.assembly.expert_names])


def weights(model: State) -> pd.DataFrame:
    """The posterior mean of δ, with a row for each target. Under a preset the rows are all the same."""
    names, targets = expert_names(model), pd.Index(model.schema_.target_names, tupleize_cols=False)
    delta = model.fitted_.assembly.posterior.samples["delta"].mean((0, 1), dtype=float)
    return pd.DataFrame(np.broadcast_to(delta, (len(targets), len(names))), targets, names)


def _outputs(schema: Schema, heads: tuple[Head, ...]) -> list[str]:
    names: list[object] = []
    for target, head in zip(schema.targets, heads, strict=True):
        classes = [*target.classes, "other"][: target.head.classes]
        if target.follow_up:
            names += [
                f"{target.name}={c}, {when}" for c in target.follow_up.causes for when in ("early", "late")
            ]
        elif target.kind == "categorical":
            names += [f"{target.name}={c}" for c in classes]
        else:
            names.append(
                target.name if target.offset is None else f"log({target.name} + {target.offset:.3g})"
            )
        names += [f"{target.name}, contrast {j + 1}" for j in range(len(head.contrasts))]
    return distinct(names)


def _features(schema: Schema) -> list[str]:
    names = []
    for view in schema.views:
        names += [f"{view.name}: {view.columns[k]}" for k in view.numeric]
        for k, category in view.categories.items():
            names += [f"{view.name}: {view.columns[k]}={c}" for c in category.column_labels]
    return distinct(names)


def column_units(schema: Schema) -> tuple[Array, Array]:
    """For each encoded column: the user's value where it is 0, and the user's units in one of its own.

    A skewed column is encoded on a curve, whose tangent is taken at the typical value. For sparse counts it
    is the chord from 0 to a typical count.
    """
    origins, units = [], []
    for view in schema.views:
        step = 1.0 if isinstance(view.numbers, Counts) else 1e-3
        origin, moved = view.numbers.invert(np.outer([0, step], np.ones(len(view.numeric))))
        origins.append(origin)
        units.append((moved - origin) / step)
        for category in view.categories.values():
            off, on = category.encodings[[0, -2], -category.width :].astype(float)
            unit = np.full(category.width, 1 / (on - off)[-1])
            origins.append(-np.minimum(on, off) * unit)
            units.append(unit)
    return np.nan_to_num(np.concatenate(origins)), np.nan_to_num(np.concatenate(units))


def in_user_units(model: State, quantities: Identified) -> Identified:
    """From the models' scale, where real targets and numeric columns are standardised."""
    schema, owner = model.schema_, owners(model.fitted_.heads)
    draws = {name: value for name, (value, _) in quantities.items()}
    centre, scale = np.array([(target.centre, target.scale) for target in schema.targets]).reshape(-1, 2).T
    if "real_noise" in draws:
        draws["real_noise"] = draws["real_noise"] * scale[[head.kind == "real" for head in schema.heads]]
    draws |= {
        name: draws[name] * scale[owner] for name in ("intercept", "absence", "site_scale") if name in draws
    }
    if "coefficients" in draws:
        origin, unit = column_units(schema)
        per_unit = np.divide(1, unit, out=np.zeros_like(unit), where=unit != 0)  # 0 for a constant column
        draws["coefficients"] = draws["coefficients"] * np.float32(per_unit[:, None] * scale[owner])
        draws["intercept"] = draws["intercept"] + centre[owner] - origin @ draws["coefficients"]
        draws["loadings"] = draws["loadings"] * np.float32(unit)
    return {name: (draws[name], axes) for name, (_, axes) in quantities.items() if draws[name].size}


def coordinates(model: State) -> dict[str, Sequence[str]]:
    """The labels of every axis that has them."""
    schema: Schema = model.schema_
    views, targets = distinct(schema.view_names), distinct(schema.target_names)
    return {
        "view": views,
        "source": views,
        "expert": expert_names(model),
        "target": targets,
        "output": _outputs(schema, model.fitted_.heads),
        "feature": _features(schema),
        **{f"{f.kind}_target": [targets[t] for t in f.targets] for f in families(schema.heads)},
        "site": distinct(schema.sites),
        "channel": ["link", "linear"],
        "pool": ["views", "others"],
        "risk": ["early", "late"],
    }
