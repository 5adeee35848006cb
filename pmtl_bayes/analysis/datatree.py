"""A fitted model as the `xarray.DataTree` that ArviZ reads. It holds nothing that netCDF refuses."""

from collections.abc import Mapping, Sequence

import numpy as np
import xarray

from pmtl_bayes.analysis.observations import observation_groups
from pmtl_bayes.analysis.quantities import coordinates, in_user_units
from pmtl_bayes.assembly import Assembly, Identified
from pmtl_bayes.errors import InputError
from pmtl_bayes.inputs import Features, Labels
from pmtl_bayes.methods.state import State

SITE_NUMBERS = 20_000  # in one draw; a larger site is left out, but for δ
PRIOR_NUMBERS = 4_000_000
PRIOR_DRAWS = 500


def _group(quantities: Identified, labels: Mapping[str, Sequence[str]]) -> xarray.Dataset:
    """An axis without a name, or whose labels do not fit it, is numbered."""
    variables, coords, left_out = {}, {}, []
    for name, (value, axes) in quantities.items():
        if value[0, 0].size > SITE_NUMBERS and name != "delta":
            left_out.append(name)
            continue
        dims = ["chain", "draw", *(f"{name}_dim_{k}" for k in range(value.ndim - 2))]
        for k, axis in enumerate(axes if len(axes) == value.ndim - 2 else (), 2):
            if axis not in labels or len(labels[axis]) == value.shape[k]:
                dims[k] = axis
        variables[name] = (dims, np.array(value))
        for dim, size in zip(dims, value.shape, strict=True):
            coords[dim] = np.array(labels[dim], object) if dim in labels else np.arange(size)
    return xarray.Dataset(variables, coords, {"left_out": ", ".join(left_out)} if left_out else {})


def _prior(assembly: Assembly, rng: np.random.Generator) -> Assembly:
    numbers = sum(value[0, 0].size for value in assembly.posterior.samples.values())
    draws = int(np.clip(PRIOR_NUMBERS // numbers, 8, PRIOR_DRAWS))
    return assembly.prior(draws, rng)


def to_datatree(model: State, X: Features | None, y: Labels | None) -> xarray.DataTree:
    """See `PartialMultiTask.to_datatree`. The same model and data give the same tree."""
    if X is None and y is not None:
        raise InputError("to_datatree needs X to score y")
    assembly, labels = model.fitted_.assembly, coordinates(model)
    posterior, (for_prior, for_replicas) = assembly.posterior, np.random.default_rng(0).spawn(2)
    prior = _prior(assembly, for_prior)
    observed = {} if X is None else observation_groups(model, assembly, prior, X, y, for_replicas)
    groups = {
        "posterior": _group(in_user_units(model, assembly.identified()), labels),
        "prior": _group(in_user_units(model, prior.identified()), labels),
    }
    shape = posterior.samples["delta"].shape[:2]
    per_draw: Identified = {name: (v, ()) for name, v in posterior.stats.items() if np.shape(v) == shape}
    if per_draw:
        groups["sample_stats"] = _group(per_draw, {})
    if "objective" in posterior.stats:
        groups["optimiser"] = xarray.Dataset(
            {"objective": ("step", np.array(posterior.stats["objective"]))},
            attrs={"converged": int(posterior.stats.get("converged", True))},
        )
    if (dependence := model.fitted_.dependence) is not None and len(dependence.correlated):
        names = np.array(labels["target"], object)[dependence.correlated]
        groups["residuals"] = xarray.Dataset(
            {"correlation": (("target", "other_target"), dependence.correlations)},
            {"target": names, "other_target": names},
        )
    about = {
        "inference_library": "pmtl_bayes",
        "engine": posterior.engine,
        "model": model.preset or "default",
    }
    tree = xarray.DataTree.from_dict(groups | observed)
    for node in (tree, tree["posterior"]):
        node.attrs |= about
    return tree
