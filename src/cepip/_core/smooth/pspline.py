"""The same models on pyGAM's P-splines, to show whether a result depends on the smoother."""

import numpy as np
from scipy import sparse

from ..._runtime.errors import InputError
from ..arrays import Floats
from ..covariates import column_means
from ..donors import Donors
from .smoother import Curve, Model
from .spline import Cubics

try:
    import pygam
except ImportError as error:
    raise InputError('`smoother="pygam"` needs pyGAM. Install it with `pip install "pygam>=0.10"`.') from error

_PENALTIES = np.logspace(-3, 4, 8)


def fit_pspline(
    x: Floats, y: Floats, donors: Donors, model: Model, covariates: sparse.csr_array | None = None
) -> Curve:
    """Fit cubic P-splines of the model's largest size, with the penalty that has the lowest GCV."""
    size = max(4, model.sizes(np.unique(x).size)[-1])
    extra = np.empty((x.size, 0)) if covariates is None else covariates.toarray() - column_means(covariates)
    features = np.column_stack([x, extra, donors.codes])
    weights = donors.weights / donors.weights.mean()  # pyGAM counts cells, not weight, in its GCV

    def fit(penalty: float) -> pygam.LinearGAM:
        terms = pygam.s(0, n_splines=size, lam=penalty, constraints="monotonic_inc" if model.rising else None)
        for column in range(extra.shape[1]):
            terms += pygam.l(1 + column, lam=0)
        if model.donor_terms(donors):
            terms += pygam.f(features.shape[1] - 1, lam=1)
        # Without a constraint the first solution is exact, and the rounds after it would only confirm that.
        return pygam.LinearGAM(terms, callbacks=[], tol=1e-4 if model.rising else np.inf).fit(features, y, weights)

    gam = min(map(fit, _PENALTIES), key=lambda fitted: fitted.statistics_["GCV"])
    population = np.r_[:size, -1]  # the intercept comes last

    def design(at: Floats) -> Floats:
        return np.column_stack([gam.terms[0].build_columns(at[:, None]).toarray(), np.ones(at.size)])

    def standard_error(at: Floats) -> Floats:
        rows, covariance = design(at), gam.statistics_["cov"][np.ix_(population, population)]
        return np.sqrt(np.maximum(np.sum(rows @ covariance * rows, axis=1), 0))

    # Four points fix each cubic piece, and the straight ones beyond the data.
    width = np.ptp(x) / (size - 3)
    starts = x.min() + width * np.arange(-1, size - 2)
    offsets = width * np.arange(1, 5) / 5
    values = design((starts[:, None] + offsets).ravel()) @ gam.coef_[population]
    coefficients = np.linalg.solve(np.vander(offsets, increasing=True), values.reshape(-1, 4, 1))
    rss = float(donors.weights @ (y - gam.predict(features)) ** 2)
    return Curve(
        cubics=Cubics(starts, coefficients),
        standard_error=standard_error,
        k=size,
        rss=rss,
        edf=float(gam.statistics_["edof"]),
        covariate_effects=gam.coef_[size : size + extra.shape[1]],
        search={"k": np.array([size]), "prss": np.array([np.nan]), "rss": np.array([rss])},
    )
