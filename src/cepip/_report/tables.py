"""The tables that are saved."""

from collections.abc import Iterator, Mapping, Sequence

import pandas as pd

from .. import get
from .._pipeline.step import STEPS
from .._runtime.errors import InputError
from .._store.stored import Stored
from .columns import Topic
from .folder import Names
from .outline import Outline


def all_tables(
    results: Sequence[Stored], outdated: Mapping[str, str], outline: Outline
) -> tuple[dict[str, pd.DataFrame], dict[str, Topic]]:
    """Return the tables and their topics by name, led by any list of those that were computed on other cells.

    Several analyses share their tables, as the levels of one do.
    """
    names, marked, topics = Names(200), [], {}
    shared: dict[str, str] = {}
    pieces: dict[str, list[pd.DataFrame]] = {}
    are_several = sum(stored.kind == "fit" for stored in results) > 1
    for stored in results:
        try:
            for label, table in _tables_of(stored):
                if stored.kind == "fit" and are_several:
                    name = shared[label] = shared.get(label) or names(label)
                    table = _told_apart(table, stored, outline)
                else:
                    name = names(label)
                pieces.setdefault(name, []).append(table)
                topics[name] = Topic.of(label, stored.key, stored.kind)
                if stored.key in outdated:
                    marked.append((stored.key, name, outdated[stored.key]))
        except InputError as error:
            if stored.key not in outdated:
                raise
            marked.append((stored.key, "", f"Further tables are left out. {error}"))
    tables = {name: _stacked(own) for name, own in pieces.items()}
    if not marked:
        return tables, topics
    return {names("other_cells"): pd.DataFrame(marked, columns=["result", "table", "warning"])} | tables, topics


def _told_apart(table: pd.DataFrame, stored: Stored, outline: Outline) -> pd.DataFrame:
    """Add an analysis's key and GOI, and name its cells as the report does."""
    if not stored.is_split:
        (chapter,) = (chapter for chapter in outline.chapters if chapter.parts[0].stored is stored)
        table = table.assign(subset=chapter.name or stored.subsets[0])
    return table.assign(goi=stored.params["goi"], key=stored.key)


def _stacked(tables: list[pd.DataFrame]) -> pd.DataFrame:
    if len(tables) == 1:
        return tables[0]
    columns = list(dict.fromkeys(name for table in tables for name in table))
    # Empty columns would have a say in the types.
    return pd.concat([table.dropna(axis=1, how="all") for table in tables], ignore_index=True).reindex(columns=columns)


def _tables_of(stored: Stored) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield a result's tables by name."""
    adata, key = stored.adata, stored.key
    prefix = "" if stored.kind == "fit" else f"{key}_"
    yield f"{prefix}summary", get.summary(adata, key=key)
    for name in ("warnings", "partners", "covariate_effects", "genes", "coefficients"):
        if stored.has(name) and len(table := stored.table(name)):
            yield prefix + name, table
    if stored.has("screen"):
        yield f"{prefix}pairs" if prefix else "screen", get.screen(adata, key=key, all_pairs=True)
        yield f"{prefix}ranking", get.ranking(adata, key=key)
    if stored.kind == "fit":
        yield "cells", get.cells(adata, key=key).rename_axis("cell").reset_index()
    elif stored.kind == "programs":
        yield key, get.program_summary(adata, key=key)
        yield f"{prefix}genes", get.programs(adata, key=key)
    elif stored.kind == "scan":
        yield key, get.scan(adata, key=key)
    elif stored.kind != "screen":
        yield f"{prefix}pairs", get.cscore_pairs(adata, key=key)
    for name in (name for step in stored.steps if step in STEPS for name in STEPS[step].getters):
        yield prefix + name, getattr(get, name)(adata, key=key)
