"""Whether a fit can be trusted, in plain words."""

from collections.abc import Iterator
from importlib import import_module

import numpy as np

from pmtl_bayes.analysis.findings import LEVELS, Diagnosis, Finding
from pmtl_bayes.data.names import listing
from pmtl_bayes.inference.posterior import Posterior
from pmtl_bayes.methods.state import State

STILL_FALLING = 0.005  # of the objective, over the last tenth of an unfinished run
FEW_LABELS, FEW_OF_A_CLASS = 30, 5


def _optimiser(posterior: Posterior) -> Finding:
    name, objective = posterior.engine.upper(), np.asarray(posterior.stats.get("objective", [0.0]))
    if posterior.stats.get("converged", True):
        return Finding("fine", f"{name} converged.")
    earlier = objective[max(len(objective) - 1 - max(len(objective) // 10, 1), 0)]
    fall = abs(earlier - objective[-1]) / max(abs(objective[-1]), 1)
    other = "map" if posterior.engine == "svi" else "svi"
    if fall > STILL_FALLING:
        return Finding(
            "problem",
            f"{name} did not converge: its objective still moved by {fall:.1%} in the last tenth of the run.",
            f"Try inference='{other}'.",
        )
    return Finding(
        "caution",
        f"{name} ran out of steps, though its objective had all but stopped moving.",
        f"Compare held-out scores with inference='{other}'.",
    )


def engine_findings(model: State) -> Iterator[Finding]:
    """What the engine's own run shows. Only a sampler's costs anything, or imports ArviZ."""
    assembly = model.fitted_.assembly
    posterior: Posterior = assembly.posterior
    if broken := [name for name, value in posterior.samples.items() if not np.isfinite(value).all()]:
        yield Finding("problem", f"The draws of {listing(broken)} are not finite.", "Try another inference.")
    elif posterior.engine == "nuts":
        quantities = {name: value for name, (value, _) in assembly.identified().items()}
        yield from import_module("pmtl_bayes.analysis.chains").chain_findings(quantities, posterior.stats)
    else:
        yield _optimiser(posterior)


def _approximation(model: State) -> Iterator[Finding]:
    posterior = model.fitted_.assembly.posterior
    which = "the weights" if model.preset else "the fusion weights"
    if posterior.engine == "svi":
        yield Finding(
            "caution" if model.preset else "note",
            f"The variational posterior treats {which} as independent, so their intervals are only rough.",
            "To report an interval for one, use inference='nuts'.",
        )
    elif posterior.engine != "nuts":
        yield Finding(
            "caution",
            f"{posterior.engine.upper()} gives a point estimate, with no uncertainty about {which}.",
            "Use inference='svi' or 'nuts' for that, and for az.loo.",
        )


def _labels(model: State) -> Iterator[Finding]:
    fitted, names = model.fitted_, model.schema_.target_names
    counts = np.full(len(names), fitted.rows) if fitted.labelled is None else fitted.labelled
    if scarce := [name for name, count in zip(names, counts, strict=True) if count < FEW_LABELS]:
        yield Finding(
            "caution",
            f"There are fewer than {FEW_LABELS} labels for {listing(scarce)}.",
            "Expect little more than the base rate, and label more rows if you can.",
        )
    rare = []
    for t, rates in enumerate(fitted.base.values()):
        if (classes := fitted.heads[t].classes) and counts[t] >= FEW_LABELS:
            rarest = np.round(rates[0, :classes].min() * (counts[t] + classes / 2) - 0.5)
            rare += [names[t]] if rarest < FEW_OF_A_CLASS else []
    if rare:
        yield Finding(
            "caution",
            f"Some class of {listing(rare)} has fewer than {FEW_OF_A_CLASS} labels: its chance is rough.",
            "Merge it with another, or label more rows.",
        )


def diagnose(model: State) -> Diagnosis:
    findings = [*engine_findings(model), *_approximation(model), *_labels(model)]
    return Diagnosis(tuple(sorted(findings, key=lambda finding: LEVELS.index(finding.level))))
