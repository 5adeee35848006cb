"""What the plots share: the figure, users' names as plain text, and a heat map."""

import io
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial

import numpy as np
import pandas as pd
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import FuncFormatter

from pmtl_bayes.analysis.summary import short, width
from pmtl_bayes.arrays import Array
from pmtl_bayes.data.names import Name, as_list, distinct
from pmtl_bayes.data.schema import Schema
from pmtl_bayes.errors import InputError, require_targets
from pmtl_bayes.options import target_position

BLUE, ORANGE, GREY = "#2166ac", "#d95f02", "#8c8c8c"
LETTER = 0.072  # inches, at the size of a tick label
MOST_NAMES = 40  # along one axis
FALLBACK_FONTS = (
    *("Noto Sans CJK SC", "Noto Sans CJK JP", "PingFang SC", "Hiragino Sans", "Microsoft YaHei"),
    *("Malgun Gothic", "WenQuanYi Micro Hei", "Droid Sans Fallback", "Arial Unicode MS", "Nirmala UI"),
)


class Canvas(Figure):
    """A figure that a notebook shows although pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        self.savefig(image := io.BytesIO(), format="png", dpi=110)
        return image.getvalue()


def canvas(wide: float, high: float) -> Figure:
    return Canvas((wide, high), layout="constrained")


@cache
def _fonts() -> list[str]:
    installed = set(font_manager.get_font_names())
    return ["DejaVu Sans", *(name for name in FALLBACK_FONTS if name in installed), "sans-serif"]


def finished(figure: Figure, title: str) -> Figure:
    """Give the figure its title, and keep every text from being read as mathematics."""
    figure.suptitle(title, fontsize=11, fontweight="bold")
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=8.5)
        axes.xaxis.label.set_fontsize(9.5)
        axes.yaxis.label.set_fontsize(9.5)
    for text in figure.findobj(Text):
        text.set(parse_math=False, usetex=False, fontfamily=_fonts())
    return figure


def captions(names: Iterable[Name], most: int = 32) -> list[str]:
    """Names that are short enough for an axis, and still tell things apart."""
    return distinct(names, partial(short, most=most))


def room(names: Sequence[Name]) -> float:
    """The inches that the longest of some names takes."""
    return LETTER * max(width(short(name)) for name in names)


def part_of(shown: int, total: int, what: str) -> str:
    """The end of a title that leaves some things out."""
    return f" ({shown} of {total:,} {what})" if shown < total else ""


def chosen_targets(schema: Schema, targets: object, most: int) -> list[int]:
    """The positions of the targets that the user names, or else of the first few."""
    require_targets(schema.targets)
    if targets is None:
        return list(range(min(most, len(schema.targets))))
    if not as_list(targets):
        raise InputError("targets is empty: name at least one, or pass None")
    return [target_position(schema, name) for name in as_list(targets)]


def largest(sizes: Array, most: int = MOST_NAMES) -> Array:
    """The positions of the largest few, in their own order."""
    return np.sort(np.argsort(-np.nan_to_num(np.asarray(sizes, float)), kind="stable")[:most])


def name_columns(axes: Axes, names: Sequence[Name], cell: float) -> None:
    """Level where they fit under cells of that width, and otherwise slanted."""
    axes.set_xticks(range(len(names)), captions(names))
    for label in axes.get_xticklabels() if room(names) >= cell else ():
        label.set(rotation=40, ha="right", rotation_mode="anchor")


def heat_map(
    table: pd.DataFrame,
    meaning: str,
    written: Callable[[float], str],
    top: float | None = None,
    power: float = 0.5,
    signed: bool = False,
) -> tuple[Figure, Axes]:
    """A figure sized to the table. Cells hold their values where they fit, and NaN is grey.

    The colour follows a `power` of the value, so that small values stay visible beside large ones.
    """
    values, (rows, columns) = table.to_numpy(float), table.shape
    wide, high = float(np.clip(7.5 / columns, 0.13, 0.9)), float(np.clip(10 / rows, 0.13, 0.27))
    figure = canvas(
        max(wide * columns + room(list(table.index)) + 1.6, 5.8),
        max(high * rows, 1) + 0.65 * room(list(table.columns)) + 1.1,
    )
    axes, top = figure.add_subplot(facecolor="#e4e4e4"), top or max(np.nan_to_num(values).max(), 1e-3)
    image = axes.imshow(
        values,
        "RdBu" if signed else "Blues",
        PowerNorm(power, -top * signed, top),
        aspect="auto",
        interpolation="none",
    )
    name_columns(axes, list(table.columns), wide)
    axes.set_yticks(range(rows), captions(table.index))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    ticks = FuncFormatter(lambda value, _: written(value))
    figure.colorbar(image, label=meaning, format=ticks, aspect=8 + rows, pad=0.02, fraction=0.08)
    if wide > 0.3 and high > 0.2:
        for i, j in np.argwhere(
            (abs(values) if signed else values) >= (0.015 * top if values.size > 60 else 0)
        ).tolist():
            colour = "white" if (abs(values[i, j]) / top) ** power > 0.63 else "black"
            axes.text(
                j, i, written(values[i, j]), ha="center", va="center", size=7, c=colour, in_layout=False
            )
    return figure, axes


def percent(value: float) -> str:
    return f"{value:.1%}" if 0 < value < 0.0095 else f"{value:.0%}"
