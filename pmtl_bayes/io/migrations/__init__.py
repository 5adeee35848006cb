"""Model files of formats 1 and 2, whose records are stored under the names that their classes had then.

Format 2 only added fields to format 1. A record is read after its fields, so a step gets them converted.
"""

import re

from pmtl_bayes.arrays import Record
from pmtl_bayes.io.migrations import published, stacked

STEPS = published.STEPS | stacked.STEPS


def migrate(name: str, fields: dict[str, object]) -> object:
    """A record with no step has the same fields today, and its old name in lower case as its tag."""
    build = STEPS.get(name) or Record.by_tag[re.sub(r"\B(?=[A-Z])", "_", name).lower()]
    return build(**fields)
