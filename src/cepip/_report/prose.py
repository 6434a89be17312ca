"""A result in plain sentences, which its steps provide."""

from .._core.errors import OK
from .._pipeline.cscore import Coexpressed, Differences
from .._pipeline.program_results import Programs
from .._pipeline.scan import Scanned
from .._pipeline.screen import Screened
from .._pipeline.step import STEPS
from .._store.schema import Result
from .._store.stored import Stored

_RESULTS: dict[str, type[Result]] = {name: step.writes for name, step in STEPS.items()}
_RESULTS |= {
    "programs": Programs,
    "screen": Screened,
    "scan": Scanned,
    "cscore": Coexpressed,
    "diff_cscore": Differences,
}


def verdict(stored: Stored, subset: str) -> str:
    """Say briefly how far an analysis can be trusted."""
    return stored.table("summary", subset)["verdict"][0]


def sentences(stored: Stored, subset: str) -> list[str]:
    """Describe a result."""
    steps = [step for step in stored.steps if step in _RESULTS]
    results = [stored.results(step, _RESULTS[step], subset)[subset] for step in steps]
    said = [
        text for result in results if result.status == OK and (text := result.describe(stored.params.get("goi", "")))
    ]
    status = stored.table("summary", subset)["status"][0]
    if status == OK.message or (stored.kind == "fit" and not said):  # then the verdict has the reason
        return said
    return [*said, f"The run stopped early: {status}"]
