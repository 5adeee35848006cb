"""Text cells as categories, so that "Female" and "female " are one answer."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pmtl_bayes.data.names import Label
from pmtl_bayes.io.header import ESCAPED, fold
from pmtl_bayes.io.numbers import PLAIN
from pmtl_bayes.io.table import Table

_WHOLE = re.compile(r"-?(0|[1-9]\d{0,14})([.,]0{1,2})?")


def unescape(cells: pa.Array) -> pa.Array:
    """Text without the apostrophe that keeps a spreadsheet from running it."""
    return pc.replace_substring_regex(cells, ESCAPED, r"\1")


def _key(text: str) -> str:
    return fold(text).removesuffix(".")


def _is_word(text: str) -> bool:
    """Whether letter case can be taken to mean nothing. It does mean something in Aa or AaBb."""
    usual = (text.lower(), text.upper(), text.capitalize(), text.title())
    return text in usual and (len(text) > 2 or text.lower() == "no")


def _merge_spellings(table: Table, name: str, cells: pa.Array, declared: bool) -> dict[str, Label]:
    """Each spelling's category, which is its commonest spelling."""
    counted = pc.value_counts(cells.drop_null()).to_pylist()
    alike = defaultdict(list)
    for entry in sorted(counted, key=lambda entry: (-entry["counts"], entry["values"].swapcase())):
        alike[_key(entry["values"])].append(entry["values"])
    merged: dict[str, Label] = {}
    for spellings in alike.values():
        clean = [unicodedata.normalize("NFC", text) for text in spellings]
        if len(set(clean)) == 1 or all(map(_is_word, clean)):
            clean = clean[:1] * len(clean)
        elif not declared:
            raise table.error(
                name,
                pc.index(cells, spellings[-1]).as_py(),
                f"{spellings[-1]!r} is also written {spellings[0]!r}; spell them alike or, if they are "
                "different answers, list the column under `categorical`",
            )
        merged.update(zip(spellings, clean, strict=True))
    return merged


def _match_known(spellings: Sequence[str], known: Sequence[Label]) -> dict[str, Label]:
    """Each spelling's category among the known ones. One that matches none, or several, stays as it is."""
    exact = {str(category): category for category in known}
    alike: dict[str | float, list[Label]] = defaultdict(list)
    for text, category in exact.items():
        alike[_key(text)].append(category)
        if isinstance(category, int | float):
            alike[float(category)].append(category)
    numeric = not any(isinstance(category, str) for category in known)
    matched: dict[str, Label] = {}
    for text in spellings:
        number = text.replace(",", ".")
        is_number = numeric and _key(text) not in alike and re.fullmatch(PLAIN, number)
        fitting = alike.get(float(number), [float(number)]) if is_number else alike.get(_key(text), [])
        matched[text] = exact.get(text, fitting[0] if len(fitting) == 1 else text)
    return matched


def read_categories(
    table: Table, name: str, cells: pa.Array, known: Sequence[Label], declared: bool
) -> pd.Series:
    """A text column as the known categories or, with none known, as its own.

    Codes such as 1 and 2.0 become whole numbers; 01 and 250.10 stay text.
    """
    encoded = cells.dictionary_encode()
    spellings = encoded.dictionary.to_pylist()
    if known:
        meaning = _match_known(spellings, known)
    elif all(map(_WHOLE.fullmatch, spellings)):
        meaning = {text: int(re.split("[.,]", text)[0]) for text in spellings}
    else:
        meaning = _merge_spellings(table, name, cells, declared)
    values = np.array([*map(meaning.get, spellings), None], dtype=object)
    return pd.Series(values[encoded.indices.fill_null(-1).to_numpy()]).convert_dtypes()
