"""`cepip reproduce`."""

from argparse import Namespace

from .._reproduce import compare, output, prostate, seaad
from .output import Output


def main(options: Namespace) -> int:
    """Rerun a published analysis. The status is 1 if a value differs, or is missing, for no known reason."""
    folder = Output.open(options.out, figures=options.figures, annotated=False).folder
    if options.study == "seaad":
        check = seaad.reproduce_seaad(options.data, folder, deg=options.deg, figures=options.figures)
    else:
        check = prostate.reproduce_prostate(options.data, folder, figures=options.figures)
    for status, note, count in check.value_counts(["status", "note"]).reset_index().to_numpy():
        print(f"{count:4} {status}{f': {note}' if note else ''}")
    print(f"Check table: {output.save_check(check, folder)}")
    return int((check["status"].isin([compare.DIFFERENT, compare.NOT_RUN]) & ~check["explained"]).any())
