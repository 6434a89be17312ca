"""Descriptions of the arguments that several functions share."""

import inspect
import textwrap
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])

SCREEN_KEY = 'By default `"cepip_screen"` or, if there is none, the screen that `tl.cepip` ran under `"cepip"`.'
COUNTS_LAYER = "The layer with the counts. By default they are found in `.X`, a layer or `.raw`."
ANY_KEY = 'The name of any stored result. By default `"cepip"`, or else the only one.'
ALL_SUBSETS = "One level of `groupby`. By default, all."

SHARED = {
    "adata": "The annotated data matrix.",
    # Choosing values and cells
    "goi": "The gene of interest: a gene, or a numeric column of `.obs`.",
    "partners": "Genes or numeric `.obs` columns, whose mean is the composite. `None` screens for them.",
    "layer": "The layer to read instead of `.X`.",
    "use_raw": "Read `.raw` instead of `.X`.",
    "gene_symbols": "The column of `.var` that names the genes. By default, the symbols if `var_names` are ids.",
    "mask_obs": "The cells to use: a boolean array or `.obs` column. The result is that of subsetting first.",
    "groupby": "A column of `.obs`. Each level is analysed on its own; one that cannot be gets a status.",
    "donor_key": "The column of `.obs` that names each cell's donor.",
    "covariates": "Numeric or categorical columns of `.obs` to adjust for.",
    "check_values": "Refuse values that look like the wrong kind, such as counts where log values are expected.",
    "expressed_only": "Leave out the cells whose GOI is 0. They still count in the donors' totals.",
    "direction": '`"negative"` analyses the negated composite, for a falling relation.',
    "min_donor_cells": "Leave out donors with fewer cells to analyse. By default they stay, with a warning below 5.",
    "depth_key": "The column of `.obs` with each cell's total count. By default it is found as :doc:`/inputs` says.",
    "adjust_depth": "Take the donors' shares at equal depth, by thinning the deeper ones' counts.",
    # Running and storing
    "key_added": "The name to store the result under.",
    "key": "The name that the result is stored under. By default, its tool's default name, or else the only result\n"
    "that fits.",
    "copy": "Return a changed copy instead of writing to `adata`.",
    "n_jobs": "Threads; -1 is all. `None` follows `scanpy.settings.n_jobs` if scanpy is imported, and is otherwise 1.",
    "rng": "A seed or a `numpy.random.Generator`.",
    # The fit
    "k": 'The basis size of the curve, or `"prss"` for the one with the lowest penalised RSS.',
    "k_max": "The largest basis size that is tried.",
    "gamma": "The factor by which REML discounts the number of cells. More gives smoother curves.",
    "min_donors": "The fewest donors for a donor intercept. With fewer, donors only set the weights.",
    "smoother": '`"thin_plate"`, or `"pygam"` for P-splines (extra `pygam`).',
    "monotone": 'With `smoother="pygam"`, constrain the curves to rise.',
    # The screen
    "n_partners": "The most partners that are chosen by evidence.",
    "exclude": "Genes that are kept out of the screen: names, or a boolean array or column of `.var`.",
    "rs": "The least Spearman correlation of a partner.",
    "tau": "The least Kendall tau-b of a partner.",
    "min_pct": "The least share of cells in which a screened GOI is above 0.",
    "min_mean": "The least mean of a screened GOI in those cells.",
    "min_partner_cells": "The fewest cells in which a partner is above 0.",
    "max_cells": "Screen a random sample of this many cells.",
    # The inflection point
    "ip_k": 'A fixed basis size for the fit that the IP is taken from, or `"prss"` for the main fit.',
    "ip_axis": 'Split the cells at the IP\'s composite (`"y"`) or at its GOI (`"x"`).',
    "crossing": 'Take the first `"supported"` crossing of the residual curve or, as the R package does, the `"first"`.',
    "z": "The normal quantile of the IP's interval, and the support that a crossing needs.",
    "resid_k": "The basis size of the residual curve.",
    "min_top_cells": "The fewest top-EP cells for an IP.",
    "falling_p": "A relation gets no IP if Spearman's one-sided p for falling is below this.",
    # SKCS and CMRF
    "skcs": "Select the core.",
    "cmrf": "Refine the core into the Module, and validate it. Without this, the TREP cells stand in for the Module.",
    "s_min": "A core cell's Spearman score exceeds this.",
    "k_min": "A core cell's Kendall score exceeds this.",
    "kappa": "How much wider the band is at the IP, as a share of its base width.",
    "bw": "The standard deviation of that widening, on the rank scale.",
    "coverage": "The weighted share of the core that the base band holds.",
    "spine_k": 'The basis size of the spine, or `"prss"`.',
    "min_spine_cells": "The fewest TREP cells in the core for a spine.",
    "y_spine": "Another composite whose ranks the spine is fitted to: a name, several names, or a value per cell.",
    "folds": "Folds of the gate's cross-validation.",
    "repeats": "Repeats of the gate's cross-validation.",
    "seed": "The seed of the folds, which are dealt as in R.",
    "alpha": "The level of the gate's Wilcoxon test.",
    "search": '`"fast"`, or `"exhaustive"` to evaluate every removal in turn, which is quadratic in cells.',
    "level": "The confidence level of the intervals.",
    # CS-CORE
    "adjust": 'Which of the `"mean"`, `"var"` and `"covar"` regressions take the covariates.',
    "covariate_level": 'Covariates act on expression (`"z"`) or directly on the counts (`"x"`).',
    "conv": 'Converge on the `"max"` change over genes, or its `"q95"` quantile (the default with covariates).',
    "min_counts": "Genes with fewer counts in all are flagged as rare.",
    "n_iter": "At most `n_iter + 1` rounds of reweighting are run.",
    "eps": "The change in log dispersion at which reweighting stops.",
    # Getters and plots
    "subset": "The level of `groupby`.",
    "title": 'A title in place of the usual one. `""` removes it, and the note below it.',
    "legend": "Draw the legend.",
    "show": "Show the figure. If `False`, return it (or its axes) instead. `None` shows it unless `ax` is given.",
    "ax": "Axes to draw into.",
}


PARTNER_SEARCH = {
    "partners": "Genes or numeric `.obs` columns, whose mean is the composite. `None` screens for them: with the\n"
    'published rank thresholds if three genes pass those, and otherwise by evidence, as `method="adjusted"` of\n'
    ":func:`screen` does.",
    "rs": "The least Spearman correlation of a partner. Giving it, or `tau`, asks for the rank screen alone, where\n"
    "the two default to 0.6 and 0.5.",
}

CSCORE = {
    "layer": COUNTS_LAYER,
    "genes": "The genes. By default, the `n_genes` with the most counts.",
    "n_genes": "How many genes are taken by default.",
    "method": '`"robust"`, whose test is calibrated, or `"published"`, which is the R package\'s.',
}

METHOD_SECTIONS = {
    "use_raw": "Less often needed",
    "rs": "Constants of the screen",
    "k": "Constants of the curve",
    "ip_k": "Constants of the inflection point",
    "s_min": "Constants of the core and the Module",
}
"""The headings of `tl.cepip`'s arguments, by the first argument under each."""


def documented(sections: Mapping[str, str] | None = None, /, **own: str) -> Callable[[F], F]:
    """Write a function's Parameters section from its signature, `SHARED` and its own descriptions.

    The function then refuses any argument that does not fit its annotation, and runs with one BLAS thread.
    """
    from ._runtime.arguments import checked  # imports NumPy, which `cepip --help` does not need
    from ._runtime.blas import with_serial_blas

    def decorate(func: F) -> F:
        if func.__doc__:  # python -OO strips docstrings
            code, known, lines = func.__code__, SHARED | own, ["", "Parameters", "----------"]
            names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
            if stale := own.keys() - {*names, *SHARED}:
                raise KeyError(f"{func.__name__} has no arguments {stale}")
            for name in names:
                if sections and name in sections:
                    lines += ["", sections[name], "-" * len(sections[name])]
                lines.append(f"{name}\n{textwrap.indent(known[name], '    ')}")
            head, heading, tail = inspect.cleandoc(func.__doc__).partition("\n\nReturns\n-------")
            func.__doc__ = "\n".join([head, *lines]) + heading + tail
        return cast(F, with_serial_blas(checked(func)))

    return decorate


def public_functions(namespace: Mapping[str, object]) -> list[str]:
    """Return the `__all__` of a package that has imported its modules' functions."""
    return sorted(
        name for name, value in namespace.items() if inspect.isfunction(value) and value is not public_functions
    )
