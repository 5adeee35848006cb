"""The array types that pass between the data layer, the models and the engines.

Axes are named alike everywhere: n rows, m views, T targets, C outputs (one per target, or one per class of
a categorical target), E experts and S posterior draws.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Literal

import numpy as np
from scipy import sparse

if TYPE_CHECKING:
    import jax

type Array = np.ndarray
type Tensor = np.ndarray | jax.Array  # code that takes it runs on both
type Block = Array | sparse.csr_array
type Kind = Literal["binary", "categorical", "ordinal", "real", "count"]


class Record:
    """Base of the dataclasses that a model file may hold, each under a tag that never changes."""

    tag: ClassVar[str]
    by_tag: ClassVar[dict[str, type[Record]]] = {}

    def __init_subclass__(cls, tag: str) -> None:
        cls.tag, Record.by_tag[tag] = tag, cls


@dataclass(frozen=True)
class Head(Record, tag="head"):
    """One target as a model sees it. Labels are an (n, T) float array with NaN for unknown.

    A discrete label is a class code from 0, a real one is standardised, and a count is as given.
    """

    kind: Kind
    classes: int = 0  # 0 for real and count targets
    cap: float = float("inf")  # the largest possible count


@dataclass(frozen=True)
class Rows:
    """Encoded features: a float32 block per view, with at least one column.

    A dense block is centred, about unit in scale, and has NaN in each missing cell. A sparse block is not
    centred and has no NaN: a row has all of it or none.
    """

    blocks: tuple[Block, ...]
    present: Array  # (n, m) bool: the row has at least one cell of the view

    def __len__(self) -> int:
        return len(self.present)

    def take(self, index: Array | slice) -> Rows:
        """The rows at some positions."""
        return Rows(tuple(block[index] for block in self.blocks), self.present[index])

    def hide(self, hidden: Array) -> Rows:
        """The same rows, without the views that the (n, m) mask marks."""
        blocks = (
            np.where(gone[:, None], np.float32("nan"), block)
            if isinstance(block, np.ndarray)
            else sparse.csr_array(block.multiply(~gone[:, None]))
            for block, gone in zip(self.blocks, hidden.T, strict=True)
        )
        return Rows(tuple(blocks), self.present & ~hidden)
