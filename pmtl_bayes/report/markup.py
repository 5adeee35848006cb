"""HTML from the templates beside this file. Every value is escaped."""

from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

from pmtl_bayes.analysis.diagnosis import diagnose
from pmtl_bayes.analysis.summary import headline, target_table, view_table
from pmtl_bayes.estimator import PartialMultiTask


@cache
def _environment() -> Environment:
    loader = PackageLoader("pmtl_bayes.report", "templates")
    return Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )


def render(template: str, model: PartialMultiTask, **values: object) -> str:
    about = {"headline": headline(model), "targets": target_table(model), "views": view_table(model)}
    return _environment().get_template(template).render(about | values, diagnosis=diagnose(model))


def notebook_summary(model: PartialMultiTask) -> str:
    return render("summary.html", model)
