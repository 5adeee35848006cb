"""The array types that pass between the data layer, the models and the engines.

Axes are named alike everywhere: n rows, m views, T targets, C outputs (one per target, or one per class of
a categorical target), E experts and S posterior draws.
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar, Literal

import numpy as np
from scipy import sparse

if TYPE_CHECKING:
    import jax

type Array = np.ndarray
type Tensor = np.ndarray | jax.Array  # code that takes it runs on both
type Parameters = dict[str, Tensor]  # by site name
type Block = Array | sparse.csr_array
type Kind = Literal["binary", "categorical", "ordinal", "real", "count", "survival"]


class Record:
    """Base of the dataclasses that a model file may hold, each under a tag that never changes."""

    tag: ClassVar[str]
    by_tag: ClassVar[dict[str, type[Record]]] = {}

    def __init_subclass__(cls, tag: str) -> None:
        cls.tag, Record.by_tag[tag] = tag, cls


@dataclass(frozen=True)
class Head(Record, tag="head"):
    """One target as a model sees it. Labels are an (n, T) float array with NaN for unknown.

    A discrete label is a class code from 0, a real one is standardised, a count is as given, and a censored
    time is coded by `models.families.survival.pack`.
    """

    kind: Kind
    classes: int = 0  # 0 for real and count targets
    cap: float = float("inf")  # the largest possible count
    floor: float = -float("inf")  # a real label's 0, if it is never negative
    log_scale: float = 0.0  # of a label that spans orders of magnitude: the sd of its logarithm
    contrasts: tuple[tuple[float, ...], ...] = ()  # of an ordinal's classes, whose odds are not proportional
    knots: tuple[float, ...] = ()  # the times from 0 that cut the follow-up into intervals
    hazards: tuple[tuple[float, ...], ...] = ()  # the life table's log hazards, by interval and cause


@dataclass(frozen=True)
class Rows:
    """Encoded features: a float32 block per view, with at least one column.

    A dense block is centred, about unit in scale, and has NaN in each missing cell. A sparse block is not
    centred and has no NaN: a row has all of it or none.
    """

    blocks: tuple[Block, ...]
    present: Array  # (n, m) bool: the row has at least one cell of the view
    site: Array | None = None  # (n,) a code from 0, or -1 for a site that the fit has not seen

    def __len__(self) -> int:
        return len(self.present)

    def take(self, index: Array | slice) -> Rows:
        """The rows at some positions."""
        site = None if self.site is None else self.site[index]
        return Rows(tuple(block[index] for block in self.blocks), self.present[index], site)

    def precise(self) -> Rows:
        """In float64, where a row's answer does not depend on how BLAS blocks the batch around it."""
        return replace(self, blocks=tuple(block.astype(float) for block in self.blocks))

    def hide(self, hidden: Array) -> Rows:
        """The same rows, without the views that the (n, m) mask marks."""
        blocks = (
            np.where(gone[:, None], np.float32("nan"), block)
            if isinstance(block, np.ndarray)
            else sparse.csr_array(block.multiply(~gone[:, None]))
            for block, gone in zip(self.blocks, hidden.T, strict=True)
        )
        return replace(self, blocks=tuple(blocks), present=self.present & ~hidden)
