"""`cepip run` goes to the end, with its figures, whatever the genes, donors, levels and columns are called."""

import html
import re
import warnings
from functools import partial
from pathlib import Path
from typing import NamedTuple

import anndata as ad
import numpy as np
import pandas as pd
import pytest

import cepip
from cepip._cli import main, output

from support import quietly

N_GENES, N_DONORS, N_CELLS_OF_TYPE = 40, 10, 300
N_MODULE = 9
"""The first genes of a simulation, which rise together."""

SYMBOLS = [
    *("HLA-DRB1", "MT-CO3", "RP11-34P13.7", "C1orf112", "1-Mar", "7SK", "Cd74", "CD74", "cd74", "NA", "nan", "None"),
    *("THRA1/BTR", "Gt(ROSA)26Sor", "si:ch211-5k11.8", "l(2)gl", "beta'COP", '5"UTR', "_GFP", "$a_$", "US$", "50%s"),
    *("IFN-γ", "白蛋白", "Альбумин", "CD3 (TotalSeq B), clone UCHT1", "A&B<i>", "=SUM(A1)", "{x}", "a\\b"),
    *("GRCh38_ENSG00000019582_CD74_antisense_transcript_0001", "chr1:1000000-1000500"),
]
GENES = {
    "ensembl": lambda numbers: [f"ENSG{number:011}" for number in numbers],
    "versioned": lambda numbers: [f"ENSMUSG{number:011}.{number % 17 + 1}" for number in numbers],
    "entrez": lambda numbers: [str(number) for number in numbers],
    "symbols": lambda numbers: [*SYMBOLS, *(f"LOC{number}" for number in numbers[len(SYMBOLS) :])],
}

LABELS = {
    "long": [
        "CD4-positive, alpha-beta memory T cell",
        "CD4-positive, alpha-beta memory T cell, CD45RO-positive, of the lamina propria of the small intestine",
        "CD4-positive, alpha-beta memory T cell, CD45RO-positive, of the lamina propria of the large intestine",
    ],
    "digits": ["007", "10", "20240131"],
    "integers": [0, 1, 20240131],
    "scripts": ["γδ Τ κύτταρο", "星形胶质细胞", "Микроглия"],
    "signs": ["L2/3", "$5_^ or $10", "10%s {FBS}"],
    "underscores": ["_other", "__", "_nolegend_"],
    "quotes": ["Crohn's", '"healthy"', "<b>R&D</b>"],
    "case": ["Treg", "TREG", "treg"],
}
"""Of donors, cell types and conditions. Conditions that differ only in case are refused, as mistyped."""

COLUMNS = {
    "long": [
        f"{name} as recorded by the clinic at the last visit before the sample was taken"
        for name in ("Participant", "Cell type", "Diagnosis", "Cognitive score", "Stage")
    ],
    "digits": ["0", "1", "2", "2024", "007"],
    "scripts": ["供体", "тип клеток", "διάγνωση", "Aβ42 (µg)", "分期"],
    "signs": ["donor.id#", "type {fine}", "$dose_^$", "% CD4/CD8", "cost, in $"],
    "underscores": ["_donor", "_type", "_group", "_score", "_stage"],
    "quotes": ["donor's id", '"type"', "<i>R&D</i>", "Alzheimer's score", "`stage`"],
    "case": ["id", "ID", "Id", "Score", "score"],
}


class Naming(NamedTuple):
    """The kind of name that each thing has."""

    genes: str
    donors: str
    types: str
    levels: str
    columns: str


def cohort(naming, seed, *, n_types=1, draw=0):
    """Return cells with a donor, a type, a condition and two outcomes. Each `draw` has the same names."""
    rng = np.random.default_rng(seed)
    simulated = cepip.datasets.simulate(n_types * N_CELLS_OF_TYPE, N_GENES, N_DONORS, rng=2 * seed + draw)
    numbers = 100_000 + rng.choice(200_000, N_GENES, replace=False)
    genes, symbols = (rng.permutation(GENES[kind](numbers)).tolist() for kind in (naming.genes, "symbols"))
    stems = LABELS[naming.donors]
    donors = [stems[at % 3] + (3 * at if naming.donors == "integers" else str(at // 3)) for at in range(N_DONORS)]
    types, levels = rng.permutation(LABELS[naming.types])[:n_types], rng.permutation(LABELS[naming.levels])
    donor = simulated.obs["donor"].cat.codes.to_numpy()
    columns = [
        np.array(donors)[donor],
        types[np.arange(donor.size) % n_types],
        levels[donor % rng.integers(2, 4)],
        simulated.obs["cognition"],
        levels[donor // 2 % 2],
    ]
    obs = pd.DataFrame(dict(zip(COLUMNS[naming.columns], columns, strict=True)), simulated.obs_names)
    return ad.AnnData(
        simulated.X,
        obs.assign(total_counts=simulated.obs["total_counts"]),
        pd.DataFrame({"feature_name": pd.Categorical(symbols)}, pd.Index(genes, dtype=object)),
        obsm={"X_umap": rng.normal(size=(donor.size, 2))},
        layers={"counts": simulated.layers["counts"]},
    )


def module_genes(adata, flags):
    return list(adata.var["feature_name"] if "--gene-symbols" in flags else adata.var_names)[:N_MODULE]


def run(adata, flags, out):
    """Run the command, with a value from the data for each flag that takes one."""
    donor, cell_type, condition, *outcomes = adata.obs.columns[:5]
    values = {
        "--goi": module_genes(adata, flags)[:1],
        "--gene-symbols": ["feature_name"],
        "--groupby": [cell_type],
        "--compare": [condition],
        "--outcomes": [*outcomes, "--min-donors", "5"],
        "--reference": ["reference/05_annotated.h5ad"],
        "--repeats": ["2"],
    }
    if "--normalize" in flags:
        adata.X = adata.layers.pop("counts")
    # anndata objects to a slash in a column's name, but older files have them.
    with quietly(Warning), ad.settings.override(disallow_forward_slash_in_h5ad=False):
        adata.write_h5ad("data.h5ad")
    words = [word for flag in flags for word in (flag, *values.get(flag, ()))]
    return main(["run", "data.h5ad", "--out", out, "--quiet", "--donor-key", donor, *words])


def expected_names(adata, flags):
    _, cell_type, condition, *outcomes = adata.obs.columns[:5]
    names = {"--groupby": [cell_type, *adata.obs[cell_type]], "--compare": [condition], "--outcomes": outcomes}
    if adata.obs[condition].dtype.kind != "i":  # numbers have a slope, and no levels
        names["--compare"] += list(adata.obs[condition])
    return {*module_genes(adata, flags), *(str(name) for flag in flags for name in names.get(flag, ()))}


def expected_plots(flags):
    plots = {"--compare": "compare", "--outcomes": "associate", "--reference": "project"}
    always = ["fit", "states", "donor"] if "--goi" in flags else ["fit", "states", "donor", "programs"]
    return [*always, *(plots[flag] for flag in flags if flag in plots)]


def check(naming, flags, seed, capsys):
    n_types = 2 if "--groupby" in flags else 1
    adata, own = cohort(naming, seed, n_types=n_types), [*flags, "--repeats"]
    unnamed = [] if "--gene-symbols" in flags else ["feature_name"]  # or the symbols would be shown
    adata.var = adata.var.drop(columns=unnamed)
    if "--reference" in flags:
        first = [flag for flag in own if flag not in {"--reference", "--compare", "--outcomes"}]
        reference = cohort(naming, seed, n_types=n_types, draw=1)
        reference.var = adata.var
        assert run(reference, [*first, "--no-figures", "--no-checks"], "reference") == 0, capsys.readouterr().err
        own = [flag for flag in flags if flag not in {"--goi", "--no-skcs"}]  # which would refit
    status, log = run(adata, own, "out"), capsys.readouterr().err
    assert status == 0, log
    assert re.findall(r".*could not be (?:drawn|written|done).*", log) == []

    out = Path("out")
    assert {"00_report.html", "02_tables.xlsx", "05_annotated.h5ad"} <= {path.name for path in out.iterdir()}
    page = html.unescape(re.sub(r"<[^>]*>", "", (out / "00_report.html").read_text("utf-8")))
    assert {name for name in expected_names(adata, flags) if name not in page} == set()
    with quietly(Warning):
        annotated = ad.read_h5ad(out / "05_annotated.h5ad")
    assert annotated.var_names.tolist() == adata.var_names.tolist()
    assert set(annotated.obs) >= set(adata.obs)
    if "--no-figures" not in flags:
        figures = sorted(path.stem for path in out.glob("*.png"))
        assert figures == sorted(path.stem for path in out.glob("*.pdf"))
        plots = [stem.split("_")[1] for stem in figures]
        assert [plot for plot in expected_plots(flags) if plots.count(plot) < n_types] == []


@pytest.fixture(autouse=True)
def _small_figures_in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(output, "save_with", partial(output.save_with, dpi=20))


# Figures take most of the time, so only the first case has those of every step.
CASES = [
    ("ensembl digits long signs signs", "--normalize --compare --outcomes"),
    ("versioned long scripts underscores scripts", "--groupby --compare --no-skcs --no-checks"),
    ("ensembl case signs quotes quotes", "--gene-symbols --goi --groupby --outcomes --no-skcs --no-checks"),
    ("symbols scripts case long long", "--reference --normalize --compare --no-skcs --no-checks"),
    ("entrez integers integers integers digits", "--reference --goi --compare --outcomes --no-skcs --no-checks"),
    ("symbols underscores case digits case", "--reference --groupby --compare --outcomes --no-checks --no-figures"),
    ("entrez quotes integers scripts underscores", "--groupby --normalize --compare --no-checks --no-figures"),
]


@pytest.mark.parametrize("seed", range(len(CASES)), ids=[kinds for kinds, _ in CASES])
def test_the_command_finishes_whatever_the_names(seed, capsys):
    kinds, flags = CASES[seed]
    check(Naming(*kinds.split()), flags.split(), seed, capsys)


def test_letters_that_the_font_lacks_give_one_warning():
    adata = cepip.datasets.simulate(N_CELLS_OF_TYPE, N_GENES, N_DONORS)
    adata.var_names = ["白蛋白", *adata.var_names[1:]]
    with quietly():
        cepip.tl.fit(adata, "白蛋白", donor_key="donor")
    with warnings.catch_warnings(record=True) as raised:
        warnings.simplefilter("always")
        cepip.save(adata, "out", checks=False, dpi=20)
    assert [warning.category for warning in raised] == [cepip.CepipWarning]
    assert "白" in str(raised[0].message)
