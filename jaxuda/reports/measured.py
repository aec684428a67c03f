"""The section with which report.html opens once labelled rows have measured the model.

It is put into the finished page, so that an audit needs neither the model nor JAX.
"""

import re
from collections.abc import Mapping
from typing import Any

from jaxuda.data.domains import in_reading_order
from jaxuda.reports.pages import render

_MOST_LISTED = 12  # Classes. The rest are folded away.
# Users' text is escaped, so it can hold neither.
_OUTDATED = re.compile(
    r'\n<section id="measured">.*?</section>'
    r"|<p><strong>How often it is right on the target is not known.*?</p>\n",
    re.DOTALL,
)


def with_measured(page: str, measured: Mapping[str, Any], folds: int = 0) -> str:
    """`folds` is the number of them, if the scores are cross-fitted and not an audit's."""
    each = measured["labels"]
    common = sorted(each, key=lambda label: -each[label]["share"]["value"])
    listed, rest = map(in_reading_order, (common[:_MOST_LISTED], common[_MOST_LISTED:]))
    section = render("measured.html", found=measured, folds=folds, listed=listed, rest=rest)
    return _OUTDATED.sub("", page).replace("</h1>", f"</h1>\n{section}", 1)
