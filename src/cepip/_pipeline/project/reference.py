"""A stored result as a reference: which of its levels, genes and settings belong to which of the new data's."""

import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from ..._read.expression import Expression
from ..._read.frames import identities
from ..._read.population import Population
from ..._read.reference import FILE_NAME, open_reference
from ..._runtime.errors import OK, AnalysisError, CepipWarning, InputError, MissingError, arg, listing
from ..._store.schema import Result
from ..._store.stored import default_key, open_result, result_keys

_SUFFIX = r"(?<=.)_ENS[A-Z]*G\d+(?:\.\d+)?$|#\d+$"


class Reference:
    """An analysis or programs, whose matrix is never read."""

    def __init__(self, source: AnnData | str | os.PathLike[str], key: str | None, subset: object | None) -> None:
        self.adata = source if isinstance(source, AnnData) else open_reference(source)
        self.file: str | None = self.adata.uns.get(FILE_NAME)
        key = default_key(self.adata, ("fit", "programs")) if key is None else key
        if key not in (keys := [*result_keys(self.adata, "fit"), *result_keys(self.adata, "programs")]):
            fix = f"Pass as {arg('key')} one of {listing(keys)}." if keys else "Run `cepip.tl.cepip` on it first."
            raise MissingError(f"The reference holds no analysis or programs under {key!r}. {fix}")
        self.stored = stored = open_result(self.adata, key, ("fit", "programs"))
        self.params, self.subset = stored.params, None if subset is None else stored.pick(subset)
        if stored.is_projected:
            raise InputError(f"The reference's {key!r} is itself a projection. Use the analysis that it came from.")
        if stored.kind == "fit" and stored.has("curve") and "trep_cut" not in stored.entry["model"]:
            raise InputError(
                f"The reference's {key!r} was made by cepip 0.1, which did not store its thresholds. Rerun "
                f"`{self.call(self.params['partners'])}`, with any other settings that it had."
            )
        if stored.kind == "fit" and not stored.is_of_these_cells():
            raise InputError(
                f"The reference has been subsetted, reordered or concatenated since {key!r} was computed, and new "
                "cells are ranked among all of its cells. Pass it as it was, or rerun `cepip.tl.cepip` on it."
            )

    def inherited(self, argument: str, given: str | None, columns: Iterable[str]) -> str | None:
        """Return a column that was given, or else the reference's own if the new data has one of that name."""
        own = self.params.get(argument)
        return own if given is None and own in list(columns) else given

    def groupby(self, given: str | None, adata: AnnData) -> str | None:
        """Return the column that splits the new cells."""
        if self.subset is not None or len(self.stored.subsets) == 1:
            return given
        if (found := self.inherited("groupby", given, adata.obs.columns)) is None:
            raise MissingError(
                f"The reference was analysed by {self.params['groupby']!r}, and there is no such column here. Name the "
                f"column with its levels as {arg('groupby')}, or choose one as {arg('subset')}: "
                f"{listing(self.stored.subsets, 30)}."
            )
        return found

    def gene_symbols(self, given: str | None, expression: Expression) -> str | None:
        """Return the column that names the new genes. One that only the reference has is for its side."""
        own = self.stored.genes
        is_theirs = given not in expression.var.columns and own is not None and given in own.var.columns
        return None if is_theirs else self.inherited("gene_symbols", given, expression.var.columns)

    def level_for(self, subset: str, population: Population) -> str:
        """Return the reference's level for a subset of the new cells. One without a result stops it."""
        levels = self.stored.subsets
        by_identity, (identity,) = dict(zip(identities(levels), levels, strict=True)), identities([subset])
        if self.subset is not None or not (self.stored.is_split and population.groupby):
            level = levels[0] if self.subset is None else self.subset
        elif identity in by_identity:
            level = by_identity[identity]
        else:
            raise AnalysisError(
                f"the reference has no level {subset!r}, but {listing(levels)}. Rename the levels of "
                f"{population.groupby!r}, or choose one of the reference's as {arg('subset')}."
            )
        if (status := self.stored.status(self.stored.kind, level)) != OK.message:
            raise AnalysisError(f"the reference has no result for {level!r}: {status}")
        return level

    def unused_levels(self, used: Collection[str]) -> tuple[Warning, ...]:
        """Warn of the levels that no new cell belongs to."""
        lacking = [level for level in self.stored.subsets if self.subset is None and level not in used]
        lacking = [level for level in lacking if self.stored.status(self.stored.kind, level) == OK.message]
        return (
            (CepipWarning(f"These levels of the reference were not projected: {listing(lacking)}."),) if lacking else ()
        )

    def names_in(self, expression: Expression, genes: Iterable[str], gene_symbols: str | None) -> dict[str, str]:
        """Return what the new data calls some genes: by whichever of the reference's namings it has most."""
        stored = pd.Index(list(dict.fromkeys(genes)), dtype=object)
        namings = [stored]
        if (own := self.stored.genes) is not None:
            at = own.labels.get_indexer(stored)
            symbols = gene_symbols if gene_symbols in own.var.columns else own.with_symbols().gene_symbols
            for column in dict.fromkeys([None, symbols]):
                labels = np.append(replace(own, gene_symbols=column).labels.to_numpy(), "")
                namings.append(stored.where(at < 0, labels[at]))
        labelled = (pd.Index(expression.labels_of(names), dtype=object) for names in namings)
        found = (_across_suffixes(names, expression.labels) for names in labelled)
        best = max(found, key=lambda names: np.count_nonzero(names.isin(expression.labels)))
        return dict(zip(stored, best, strict=True))

    def settings_of(self, name: str) -> dict[str, Any]:
        """Return the settings that one of its main steps stored."""
        contents = self.stored.entry["contents"]
        return {
            own: self.params[own]
            for own in contents["name"][(contents["step"] == name) & (contents["slot"] == "params")]
        }

    def call(self, partners: list[str] | None, level: str | None = None) -> str:
        """Write the call that analyses the reference again, or one of its levels."""
        names = ("donor_key", "groupby", "mask_obs", "covariates", "expressed_only", "layer", "use_raw", "gene_symbols")
        given = {name: repr(value) for name in names if (value := self.params[name])}
        given |= {"direction": "'negative'"} if self.params["direction"] == "negative" else {}
        if level is not None and self.params["partners"] is None and "groupby" in given:
            del given["groupby"]
            given["mask_obs"] = f"reference.obs[{self.params['groupby']!r}].astype(str) == {level!r}"
        options = "".join(f", {name}={value}" for name, value in given.items()).replace("'<array>'", "mask")
        return f"cepip.tl.cepip(reference, {self.params['goi']!r}, {partners!r}{options})"


def _across_suffixes(names: pd.Index, known: pd.Index) -> pd.Index:
    """Match a symbol with the one gene that has it before an id or a number, as symbols that repeat are written."""
    if names.isin(known).all():
        return names
    symbols, own = (index.str.replace(_SUFFIX, "", regex=True) for index in (known, names))
    by_symbol = pd.Series(known, symbols)[~symbols.duplicated(keep=False)].reindex(own).to_numpy()
    # Two different ids are two genes.
    is_match = ~names.isin(known) & pd.notna(by_symbol) & ((own == names) | (own == by_symbol))
    return names.where(~is_match, by_symbol)


def explain_missing(expression: Expression, missing: list[str], *, is_all: bool) -> str:
    """Say which of the reference's genes are not there, and where they may be."""
    verb = "are" if missing[1:] else "is"
    message = f"The reference's {listing(missing, 60)} {verb} not among the genes of {expression.slot}."
    hint = expression.where_is(missing[0])
    if is_all and not hint:
        hint = (
            f" Here genes are named like {listing(expression.names[:2])}. If a column of `.var`, on either side, has "
            f"the other's names, pass it as {arg('gene_symbols')}."
        )
    return message + hint


def raise_if_all_stopped(results: Mapping[str, Result]) -> None:
    """Turn statuses into an error where no subset could be projected."""
    if all(result.status != OK for result in results.values()):
        message = next(iter(results.values())).status.message
        raise AnalysisError(message[0].upper() + message[1:])
