"""The experts' basis: a linear part, and a kernel at landmarks that are never anybody's row."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.linalg import cholesky, solve_triangular

from pmtl_bayes.arrays import Array, Block, Record
from pmtl_bayes.data.privacy import FEWEST_IN_WEIGHTS
from pmtl_bayes.models.bases import Projection, dense, squared_lengths, times_triangular

CLUSTER = FEWEST_IN_WEIGHTS  # rows per landmark; no row is in two clusters
SHARPNESS = 8.0  # the mean squared distance between rows, over the bandwidth
LINEAR_SHARE = 0.5  # the linear part's prior variance, over the kernel's
SPARSE_SHARE = 3.0  # that among sparse rows, which are all about equally far apart
LINEAR_RANK = 1200  # past this many rows and columns, the linear part keeps only leading directions
NARROW = 100  # up to this many columns, more landmarks are scattered around the centres


def clusters(x: Block, most: int) -> Array:
    """Disjoint sets of `CLUSTER` near neighbours among the rows, as (sets, CLUSTER) positions."""
    n = x.shape[0]
    sets: list[Array] = []
    distance, taken = squared_lengths(x) - 2 * dense(x @ x.T), np.zeros(n, "float32")
    for i in range(n):
        if not taken[i] and len(sets) < min(most, n // CLUSTER):
            sets.append(np.argpartition(distance[i] + taken, CLUSTER - 1)[:CLUSTER])
            taken[sets[-1]] = np.inf
    return np.array(sets, int).reshape(-1, CLUSTER)


@dataclass(frozen=True)
class Kernel(Record, tag="kernel"):
    """k(x, l) = (1 + |x - l|² / bandwidth)^-½ at each landmark l, after scaling the columns.

    This is a scale mixture of Gaussian kernels, so it is smooth at long range and still resolves near
    neighbours. The bandwidth follows the spread of the rows, and the ridge decides how much detail is used.
    """

    scale: Array  # (d,)
    landmarks: Block  # (p, d)
    lengths: Array  # (p,) squared
    bandwidth: float

    @staticmethod
    def place(x: Block, scale: Array) -> Block:
        """Scale the columns. A sparse row, such as a document's words, is then given the length 1."""
        if isinstance(x, np.ndarray):
            return x * scale
        x = sparse.csr_array((x.data * scale[x.indices], x.indices, x.indptr), x.shape)
        x.data /= np.repeat(np.sqrt(squared_lengths(x)) + 1e-12, np.diff(x.indptr))
        return x

    @classmethod
    def learn(
        cls, x: Block, scale: Array, size: int, groups: Array | None, rng: np.random.Generator
    ) -> tuple[Kernel, Array]:
        """Up to `size` landmarks, and the rows that the first of them are the centres of.

        A cluster's rows are from different groups. The centre of identical rows would be that row, so centres
        are shaken.
        """
        pool = rng.permutation(x.shape[0])
        if groups is not None:  # Where groups are few they are sites or the like, and not people.
            firsts = np.sort(np.unique(groups[pool], return_index=True)[1])
            pool = pool[firsts] if len(firsts) * 50 > len(pool) else pool
        x = cls.place(x[pool[: max(CLUSTER * size, 300)]], scale)
        n, d = x.shape
        spread = float(squared_lengths(x).sum() - (x.sum(0) ** 2).sum() / max(n, 1)) / max(n, 1)
        members = clusters(x, size)
        shares, starts = np.full(members.size, 1 / CLUSTER, "float32"), CLUSTER * np.arange(len(members) + 1)
        landmarks = sparse.csr_array((shares, members.ravel(), starts), (len(members), n)) @ x
        if sparse.issparse(landmarks):
            landmarks.data *= rng.normal(1, 0.05, landmarks.nnz).astype("float32")
        elif len(members):
            within = (x[members] - landmarks[:, None]).reshape(-1, d) / members.size**0.5
            spare = min(size - len(members), (CLUSTER - 1) * len(members)) * (d <= NARROW)
            around = rng.standard_normal((spare, len(within)), "float32") @ within
            landmarks = np.vstack([landmarks, np.resize(landmarks, (spare, d)) + around])
            landmarks += 0.05 * x.std(0) * rng.standard_normal(landmarks.shape, "float32")
        bandwidth = 2 * max(spread, 1e-3) / SHARPNESS
        return cls(scale, landmarks, squared_lengths(landmarks), bandwidth), pool[members]

    def __call__(self, placed: Block) -> Array:
        k = dense(placed @ self.landmarks.T)
        k *= -2 / self.bandwidth
        k += self.lengths / self.bandwidth
        k += 1 + squared_lengths(placed)[:, None] / self.bandwidth
        return np.reciprocal(np.sqrt(np.maximum(k, 1, out=k), out=k), out=k)


@dataclass(frozen=True)
class Regression(Record, tag="regression"):
    """A fitted function on a `Basis`, with the whitening and the projection folded into its weights."""

    kernel: Kernel
    curved: Array  # (landmarks, outputs)
    straight: Array  # (d, outputs)
    intercept: Array

    def __call__(self, x: Block) -> Array:
        x = self.kernel.place(x, self.kernel.scale)
        return self.kernel(x) @ self.curved + x @ self.straight + self.intercept


@dataclass(frozen=True)
class Basis:
    """φ(x), scaled so that independent weights give the Gaussian process of the kernel plus a linear one."""

    kernel: Kernel
    whitener: Array  # upper triangular R with R Rᵀ = k(l, l)⁻¹
    directions: Array | None
    members: Array  # (clusters, CLUSTER): the training rows that each landmark is the centre of
    gain: float = 1.0  # of the linear part

    @classmethod
    def learn(
        cls, x: Block, scale: Array, size: int, groups: Array | None, rng: np.random.Generator
    ) -> Basis:
        """With `size` 0 the basis is linear."""
        kernel, members = Kernel.learn(x, scale, size, groups, rng)
        identity = np.eye(len(kernel.lengths), dtype="float32")
        root = cholesky(kernel(kernel.landmarks) + 1e-3 * identity, check_finite=False)
        whitener, directions = solve_triangular(root, identity, check_finite=False), None
        if min(x.shape) > LINEAR_RANK:
            directions = Projection.learn(kernel.place(x, scale), LINEAR_RANK * 2 // 3, rng).directions
        basis = cls(kernel, whitener, directions, members[: None if x.shape[1] > NARROW else 0])
        if not len(whitener):
            return basis
        sample = basis(x[:: -(-x.shape[0] // 200)])
        curved, straight = (part.sum() + 1e-9 for part in np.split(sample.var(0), [len(whitener)]))
        share = SPARSE_SHARE if sparse.issparse(x) else LINEAR_SHARE
        return replace(basis, gain=float(np.sqrt(share * curved / straight)))

    def __call__(self, x: Block, training: bool = False) -> Array:
        """`training` says that these are the rows that the basis was learned from.

        In many dimensions such a row is far nearer to its own landmark than a new row can be, which misleads
        leave-one-out. It is moved to the distance that a further member of its cluster would have.
        """
        x = self.kernel.place(x, self.kernel.scale)
        k = self.kernel(x)
        if training:
            cells = self.members, np.arange(len(self.members))[:, None]
            k[cells] = (1 + (k[cells] ** -2 - 1) * (CLUSTER + 1) / (CLUSTER - 1)) ** -0.5
        straight = dense(x) if self.directions is None else x @ self.directions
        return np.hstack([times_triangular(k, self.whitener), self.gain * straight])

    def regression(self, weights: Array, intercept: Array) -> Regression:
        curved, straight = np.split(weights, [len(self.whitener)])
        straight = straight if self.directions is None else self.directions @ straight
        return Regression(self.kernel, self.whitener @ curved, self.gain * straight, intercept)
