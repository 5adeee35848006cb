"""The labels as NumPyro sample sites."""

from pmtl_bayes.arrays import Head, Parameters, Tensor
from pmtl_bayes.models.families import Discrete, families, family_priors
from pmtl_bayes.models.priors import sample_priors
from pmtl_bayes.runtime.deferred import jnp, numpyro


def observe(
    heads: tuple[Head, ...],
    eta: Tensor,
    variance: Tensor,
    labels: Tensor | None,
    weight: Tensor | float = 1.0,
    parameters: Parameters | None = None,
) -> Parameters:
    """The labels, as a site `y_<kind>` for each family, in the plates `rows` and `<kind>_targets`.

    `labels` is (n, T) with NaN for unknown, which is masked; with None they are drawn. `weight` scales each
    row's likelihood. Returns the families' `parameters`, which are sampled here unless they are given.
    """
    from pmtl_bayes.models.labels import Labels  # it imports NumPyro, which predicting does without

    parameters = sample_priors(family_priors(heads)) if parameters is None else parameters
    eta, variance, rows = jnp.asarray(eta), jnp.asarray(variance), numpyro.plate("rows", len(eta), dim=-2)
    for family in families(heads):
        shape, values = (len(eta), len(family.targets)), None
        site = Labels(family.distribution(eta, variance, parameters), shape, family.kind != "real")
        if labels is not None:
            values = family.select(labels, family.targets)
            site = site.mask(~jnp.isnan(values))
            values = jnp.where(jnp.isnan(values), 0, values).astype(
                int if isinstance(family, Discrete) else eta.dtype
            )
        with (
            rows,
            numpyro.plate(f"{family.kind}_targets", shape[1], dim=-1),
            numpyro.handlers.scale(scale=weight),
        ):
            numpyro.sample(f"y_{family.kind}", site, obs=values)
    return parameters
