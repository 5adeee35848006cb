"""What a fitted model says of itself, in a terminal, a notebook and the report."""

import unicodedata

import numpy as np
import pandas as pd

from pmtl_bayes.analysis.diagnosis import diagnose
from pmtl_bayes.analysis.quantities import expert_names, weights
from pmtl_bayes.data.names import distinct
from pmtl_bayes.data.targets import Target
from pmtl_bayes.methods.state import State

PRINTED_ROWS = 25


def width(text: str) -> int:
    """In terminal cells."""
    return sum((unicodedata.east_asian_width(c) in "WF") + (not unicodedata.combining(c)) for c in text)


def short(name: object, most: int = 32) -> str:
    """A name on one line. A long one loses its middle, since names often differ only at the end."""
    text = str(name).removesuffix(".0") if isinstance(name, float) else str(name)
    text = "".join(c if c.isprintable() else " " for c in text)
    if width(text) <= most:
        return text
    keep = len(text) * (most - 1) // width(text)
    return f"{text[: keep - keep // 3]}…{text[len(text) - keep // 3 :]}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def headline(model: State) -> str:
    schema, posterior = model.schema_, model.fitted_.assembly.posterior
    chains, draws = posterior.samples["delta"].shape[:2]
    kept = f"{counted(chains, 'chain')} of " * (posterior.engine == "nuts") + counted(draws, "draw")
    return (
        f"{model.preset.upper() if model.preset else 'The default model'}: "
        f"{counted(len(schema.targets), 'target')} from {counted(len(schema.views), 'view')}, "
        f"fitted on {counted(model.fitted_.rows, 'row')} by {posterior.engine.upper()} "
        f"({kept if chains * draws > 1 else 'a point estimate'})."
    )


def _base_rate(target: Target, value: np.ndarray) -> str:
    if target.follow_up:
        return f"mean {value[1]:.4g} up to {target.follow_up.knots[-1]:.4g}"
    if not target.classes:
        mean = float(target.decode(value))
        return f"mean {mean:,.0f}" if 1e3 <= abs(mean) < 1e12 else f"mean {mean:.4g}"
    shown = len(target.classes) - 1 if target.kind == "binary" else value[: len(target.classes)].argmax()
    return f"{value[shown]:.1%} in class {short(target.classes[shown], 16)}"


def target_table(model: State) -> pd.DataFrame:
    base, delta = model.fitted_.base.values(), weights(model)
    rows = [
        (
            str(target.name),
            target.kind + (f" ({len(target.classes)})" if len(target.classes) > 2 else ""),
            _base_rate(target, base[t][0]),
            f"{short(delta.iloc[t].idxmax(), 18)} ({delta.iloc[t].max():.0%})",
        )
        for t, target in enumerate(model.schema_.targets)
    ]
    table = pd.DataFrame(rows, columns=["target", "kind", "base rate", "most weight on"])
    return table.iloc[:, :3] if model.preset else table


def view_table(model: State) -> pd.DataFrame:
    """The views and then the other experts, with δ averaged over the targets."""
    draws, names = model.fitted_.assembly.posterior.samples["delta"], expert_names(model)
    delta = pd.Series(draws.reshape(-1, len(names)).mean(0, dtype=float), names)
    columns = [f"{len(view.columns):,}" for view in model.schema_.views]
    columns += ["-"] * (len(delta) - len(columns))
    first = "view" if model.preset else "view or expert"
    table = pd.DataFrame({first: delta.index, "columns": columns, "weight": [f"{d:.1%}" for d in delta]})
    listed = model.schema_.listed
    return table.iloc[[*listed, *range(len(listed), len(table))]].reset_index(drop=True)


def _printed(table: pd.DataFrame) -> str:
    cells = table.to_numpy()[:PRINTED_ROWS]
    named = zip(distinct(cells[:, 0], short), cells[:, 1:], strict=True)
    rows = [list(table.columns), *([name, *rest] for name, rest in named)]
    widths = [max(map(width, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(c + " " * (w - width(c)) for c, w in zip(row, widths, strict=True)) for row in rows]
    more = [f"and {len(table) - PRINTED_ROWS:,} more"] if len(table) > PRINTED_ROWS else []
    return "\n".join([*map(str.rstrip, lines), *more])


def prior_lines(model: State) -> str:
    """The priors in force, with the user's own marked."""
    defaults, given = model.fitted_.assembly.priors_in_force
    lines = defaults | {prior.site: f"{prior}, as given" for prior in given}
    return "\n".join(["Priors:", *(f"  {site} ~ {prior}" for site, prior in lines.items())])


def as_text(model: State) -> str:
    tables = map(_printed, (table for table in (target_table(model), view_table(model)) if len(table)))
    return "\n\n".join([headline(model), *tables, prior_lines(model), str(diagnose(model))])
