"""A family's distribution, as NumPyro takes it. Fitting and predicting thus share one density."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import Distribution, constraints

from pmtl_bayes.arrays import Array, Tensor
from pmtl_bayes.models.families import base


class Labels(Distribution):
    pytree_data_fields = ("member",)
    pytree_aux_fields = ("whole",)

    def __init__(self, member: base.Distribution, shape: tuple[int, ...], whole: bool) -> None:
        self.member, self.whole = member, whole
        super().__init__(shape, validate_args=False)

    @property
    def support(self) -> constraints.Constraint:
        return constraints.nonnegative_integer if self.whole else constraints.real

    def log_prob(self, value: Tensor, intermediates: object = None) -> Tensor:
        return self.member.log_prob(jnp.asarray(value, float))

    def sample(self, key: Tensor, sample_shape: tuple[int, ...] = ()) -> Tensor:
        """By the quantile function, which runs in NumPy."""
        level = jax.random.uniform(key, sample_shape + self.batch_shape, minval=1e-7)
        result = jax.ShapeDtypeStruct(level.shape, jnp.result_type(int if self.whole else float))
        return jax.pure_callback(
            partial(_quantile, result.dtype), result, self.member, level, vmap_method="sequential"
        )


def _quantile(dtype: np.dtype, member: base.Distribution, level: Tensor) -> Array:
    return jax.tree.map(np.asarray, member).quantile(np.asarray(level, float)).astype(dtype)
