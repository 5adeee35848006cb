"""The types of what users pass in."""

import os
from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from pmtl_bayes.runtime.deferred import dist

if TYPE_CHECKING:
    import mudata

type Matrix = pd.DataFrame | pd.Series | np.ndarray | sparse.sparray | sparse.spmatrix | ArrayLike
type Features = Matrix | Mapping[Hashable, Matrix] | mudata.MuData  # `X`: a dict has a table for each view
type Labels = Matrix | Mapping[Hashable, Matrix]  # `y`, or `known`
type Column = Hashable | pd.Series | np.ndarray | ArrayLike  # a value for each row, or a name in `X`
type Seed = int | np.random.Generator | np.random.RandomState | None
type FilePath = str | os.PathLike[str]
type Costs = Mapping[Hashable, float] | pd.Series | None
type Priors = Mapping[str, dist.Distribution]  # by site
