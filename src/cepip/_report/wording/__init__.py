"""What the report says of the steps whose `describe` is not enough, by the step's name."""

from collections.abc import Callable

from ..part import Part
from ..text import Passage
from . import checks, coexpression, conditions, genes, programs, relation, screens

WRITERS: dict[str, Callable[[Part], Passage]] = {
    "programs": programs.programs,
    "fit": relation.fit,
    "inflection_point": relation.states,
    "compare": conditions.compare,
    "donor_shares": conditions.donor_shares,
    "associate": conditions.associate,
    "deg": genes.deg,
    "controls": checks.controls,
    "stability": checks.stability,
    "bend": checks.bend,
    "screen": screens.screen,
    "check_partners": screens.check_partners,
    "scan": screens.scan,
    "cscore": coexpression.cscore,
    "diff_cscore": coexpression.diff_cscore,
}
