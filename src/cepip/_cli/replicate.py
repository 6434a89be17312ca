"""`--reference`: applying every result in another file."""

from argparse import Namespace
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from anndata import AnnData

from .. import tl
from .._core.errors import AnalysisError, InputError, listing
from .._read.frames import did_you_mean, identities
from .._read.reference import open_reference
from .._report.census import Census
from .._store.stored import Stored, open_result, result_keys
from .messages import about
from .output import Findings
from .where import Cells


@dataclass(frozen=True)
class Replication:
    """The reference's results. Those of a run by `--groupby` without `--goi` are each of one level."""

    reference: AnnData
    results: dict[Stored, str]
    """Each with that level, if it has one."""
    groupby: str | None

    @classmethod
    def open(cls, path: Path, level: str | None) -> Self:
        """Read what a file holds: all of it, or what it has for one level."""
        reference = open_reference(path)
        results = [open_result(reference, key) for kind in ("fit", "programs") for key in result_keys(reference, kind)]
        if not results:
            raise InputError(
                f"--reference: {str(path)!r} holds no analysis and no programs. Name the 05_annotated.h5ad of a run."
            )
        groupby, census = next((own.params["groupby"] for own in results if own.is_split), None), Census(reference)
        levels = dict.fromkeys(results, "")
        for stored in results:
            if groupby and stored.kind == "fit" and not stored.is_split:
                levels[stored] = census.level(groupby, stored.positions()) or ""
        if level is None:
            return cls(reference, levels, groupby)
        known = [name for stored in results if stored.is_split for name in stored.subsets]
        if level not in known:
            fix = f"Its levels are: {listing(dict.fromkeys(known), 30)}." if known else "It has no levels."
            raise InputError(f"--reference-level: the reference has no {level!r}.{did_you_mean(level, known)} {fix}")
        wanted = (stored for stored in results if level in (stored.subsets if stored.is_split else [levels[stored]]))
        return cls(reference, dict.fromkeys(wanted, ""), None)

    def donor_key_in(self, adata: AnnData) -> str | None:
        """Return the reference's column of donors, if the new data have one of that name."""
        names = (stored.params["donor_key"] for stored in self.results)
        return next((name for name in names if name in adata.obs.columns), None)

    def run(self, adata: AnnData, cells: Cells, options: Namespace) -> Findings:
        """Project each result. One that cannot be, as for missing partners, ends the run only if no other can."""
        found, failures, by_level = Findings(), [], self._split(adata, cells, options.groupby)
        for stored, level in self.results.items():
            # The programs warn of the levels that the new cells lack.
            if (own := by_level.get(identities([level])[0]) if level else cells) is None:
                continue
            try:
                with about(level):
                    self._project(adata, stored, own, None if level else options.groupby, options)
            except AnalysisError as error:
                failures.append(error)
                what = f"analysis of {stored.params['goi']}" if stored.kind == "fit" else "programs"
                found.note(level, f"The reference's {what} could not be applied. {error}")
                continue
            if stored.kind == "fit":
                found.analyses[stored.key] = level
            else:
                found.programs.append(stored.key)
        if not (found.analyses or found.programs):
            raise failures[0]
        return found

    def _split(self, adata: AnnData, cells: Cells, groupby: str | None) -> dict[str, Cells]:
        if self.groupby is None or not any(self.results.values()):
            return {}
        if groupby is None and self.groupby not in adata.obs.columns:
            raise InputError(
                f"The reference was analysed by {self.groupby!r}, and there is no such column here. Name the column "
                f"with its levels as --groupby, or one of them as --reference-level: "
                f"{listing(filter(None, self.results.values()), 30)}."
            )
        by_level = cells.by_level(adata, groupby or self.groupby)
        return dict(zip(identities(by_level), by_level.values(), strict=True))

    def _project(self, adata: AnnData, stored: Stored, cells: Cells, groupby: str | None, options: Namespace) -> None:
        tl.project(
            adata,
            self.reference,
            key=stored.key,
            subset=options.reference_level if stored.is_split else None,
            donor_key=options.donor_key,
            scale=options.scale,
            groupby=groupby,
            mask_obs=cells.as_column(adata),
            depth_key=options.depth_key,
            layer=options.layer,
            use_raw=options.use_raw,
            gene_symbols=options.gene_symbols,
            check_values=options.check_values,
            n_jobs=options.n_jobs,
        )
