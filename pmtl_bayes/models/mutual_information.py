"""The mutual information between label sets (Quadrianto et al., Eqs. 2 and 3), as a factor exp(λ n I).

    P(a, b) = (1/n) Σ_rows p(a | row) p(b | row),    I = Σ_ab P(a, b) log [P(a, b) / P(a) P(b)]

Where a row's label is known, p is that label. The marginal entropies are kept: they are not fixed under a
factor, and without them every prediction collapses to one class.

I is not a sum over rows, so its estimate from a minibatch is biased. Given the table Q of all the rows,
Σ P log [Q(a, b) / Q(a) Q(b)] is such a sum. Where P = Q it has I's value and gradient, and while one label
set moves it bounds I from below, which is the step of the concave-convex procedure.
"""

from typing import NamedTuple

import numpy as np

from pmtl_bayes.arrays import Array, Head, Parameters, Tensor
from pmtl_bayes.models.families import Discrete, families
from pmtl_bayes.runtime.deferred import numpyro

type Pairs = tuple[tuple[int, int], ...]


class Coupling(NamedTuple):
    weight: Tensor  # λ
    mass: Tensor  # (n,): how many rows each stands for
    reference: Tensor = None  # `pointwise` of all the rows' table; None if these are all the rows


def coupled(pairs: Pairs) -> list[int]:
    return sorted({t for pair in pairs for t in pair})


def class_owners(heads: tuple[Head, ...], targets: list[int]) -> Array:
    """The target of each of the K classes of some targets, laid end to end."""
    return np.repeat(targets, [heads[t].classes for t in targets])


def one_hot(heads: tuple[Head, ...], targets: list[int], labels: Tensor) -> Tensor:
    """(n, K) bool, with nothing marked for an unknown label."""
    owner = class_owners(heads, targets)
    return labels[:, owner] == np.arange(len(owner)) - np.searchsorted(owner, owner)


def chances(
    heads: tuple[Head, ...], targets: list[int], eta: Tensor, variance: Tensor, parameters: Parameters
) -> Tensor:
    """The predicted probability of each of the K classes, (..., n, K)."""
    xp = eta.__array_namespace__()
    by_target: dict[int, Tensor] = {}
    for family in families(heads):
        if isinstance(family, Discrete) and set(targets) & set(family.targets):
            p = xp.exp(family.log_probabilities(eta, variance, parameters))
            places = enumerate(family.targets.tolist())
            by_target |= {t: p[..., i, : heads[t].classes] for i, t in places if t in targets}
    return xp.concatenate([by_target[t] for t in targets], axis=-1)


def joint_table(
    heads: tuple[Head, ...], pairs: Pairs, predicted: Tensor, labels: Tensor, mass: Tensor
) -> Tensor:
    """n P for every two of the coupled targets' classes, (K, K), from their `chances`."""
    xp, targets = predicted.__array_namespace__(), coupled(pairs)
    unknown = xp.isnan(labels[:, class_owners(heads, targets)])
    beliefs = xp.where(unknown, predicted, one_hot(heads, targets, labels))
    return (beliefs * mass[:, None]).T @ beliefs


def pointwise(heads: tuple[Head, ...], pairs: Pairs, table: Tensor) -> Tensor:
    """log [P(a, b) / P(a) P(b)] in the block of each pair, and 0 elsewhere."""
    targets, linked = coupled(pairs), np.zeros((len(heads), len(heads)), bool)
    linked[tuple(np.transpose(pairs))] = True
    owner = class_owners(heads, targets)
    joint = table / table.sum() * len(targets) ** 2 + 1e-12
    margin = joint.sum(1) / len(targets)
    return linked[np.ix_(owner, owner)] * table.__array_namespace__().log(joint / margin / margin[:, None])


def couple(heads: tuple[Head, ...], pairs: Pairs, predicted: Tensor, labels: Tensor, data: Coupling) -> None:
    """Add λ n I, summed over the pairs, to a model, as the site `mutual_information`."""
    table = joint_table(heads, pairs, predicted, labels, data.mass)
    reference = pointwise(heads, pairs, table) if data.reference is None else data.reference
    numpyro.factor("mutual_information", data.weight * (table * reference).sum())
