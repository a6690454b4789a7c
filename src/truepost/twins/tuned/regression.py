"""A regression made quick for NUTS: centred, scaled columns, and the rows compressed by a QR."""

import numpy as np
import scipy.linalg
from scipy import sparse

from truepost.layout import Array
from truepost.models.prior import Prior
from truepost.models.regression import Regression
from truepost.twins.factors import factorise, noise_by_row
from truepost.twins.statement import observed_rows, typical_sd, typical_sds
from truepost.twins.tuned.effects import Effects, with_effects
from truepost.twins.tuned.residuals import NormalTerm, ResidualForm, whitened_errors


def compressed_regression(model: Regression) -> ResidualForm:
    """Samples in the data's centred columns or in the prior's white coordinates: the less collinear."""
    d = model.X.shape[-1]
    prior_sd = "noise_sd" if model.is_conjugate else None
    forms = []
    prior = None if model.prior_cov is None else factorise(model.prior_cov)
    if prior is None or not len(prior.null):
        values = _centred_columns(model)
        shifted = values - np.outer(model.prior_mean, np.eye(1, d + 1))
        rows, log_det = (shifted[:0], 0.0) if prior is None else (prior.whitener @ shifted, prior.log_det)
        forms.append(
            _with_data(model, values, NormalTerm(sparse.csr_array(rows), len(rows), prior_sd), log_det)
        )
    if prior is not None:
        rank = prior.factor.shape[1]
        white = NormalTerm(sparse.csr_array(np.eye(rank, rank + 1, 1)), rank, prior_sd)
        forms.append(_with_data(model, np.column_stack([model.prior_mean, prior.factor]), white, 0.0))
    return forms[0] if len(forms) == 1 else min(forms, key=lambda form: _collinearity(model, form))


def grouped_regression(model: Regression) -> ResidualForm:
    """θ in centred columns, and then the groups' effects."""
    d, size = model.X.shape[-1], model.gaussian.size
    values = scipy.linalg.block_diag(_centred_columns(model), np.eye(size - d))
    rows, log_det = values[:0], 0.0
    if model.prior_cov is not None:
        prior = factorise(model.prior_cov)
        rows = prior.whitener @ (values[:d] - np.outer(model.prior_mean, np.eye(1, size + 1)))
        log_det = prior.log_det
    effects = []
    for group in model.groups:
        if not isinstance(group.sd, Prior):
            values[model.gaussian.slices[group.name]] *= group.sd
        effects.append(Effects(group.sd_name, len(group.levels)))
    form = _with_data(model, values, NormalTerm(sparse.csr_array(rows), len(rows)), log_det)
    return with_effects(form, effects, typical_sds(model))


def _centred_columns(model: Regression) -> Array:
    """θ from [1, v], where v's intercept, if X has one, is that of centred columns and a centred y."""
    X, y, _ = observed_rows(model)
    values = np.column_stack([model.prior_mean, np.eye(X.shape[1])])
    constant = (X[:1] == X).all(0) & X.any(0)
    if constant.any():
        j = constant.argmax()
        means = np.where(constant, 0, X.mean(0))
        values[j, 1:] -= means / X[0, j]
        values[j, 0] += np.mean(y - X @ model.prior_mean) / X[0, j]
    return values


def _with_data(model: Regression, values: Array, prior: NormalTerm, log_det: float) -> ResidualForm:
    if model.noise_cov is None:
        X, y, sd = observed_rows(model)
        rows = np.hstack([X, *(group.columns(~np.isnan(model.y)) for group in model.groups)]) @ values
        rows[:, 0] -= y
        rows /= sd[:, None]
        exact, noise_log_det = sparse.csr_array(rows[:0]), -np.log(sd).sum()
    else:
        m = model.noise_cov.shape[-1]
        predictions = sparse.csr_array(model.X.reshape(-1, len(values)) @ values)
        y = model.y.reshape(-1, m)
        noise = noise_by_row(y, model.noise_cov.reshape(-1, m, m))
        white, exact, noise_log_det = whitened_errors(y, predictions, noise)
        rows = white.toarray()
    # |rows @ a| = |R a| for every a, so R stands for all the rows, their constant included.
    R = np.roll(np.linalg.qr(np.roll(rows, -1, axis=1), mode="r"), 1, axis=1)
    data = NormalTerm(sparse.csr_array(R), len(rows), "noise_sd")
    return ResidualForm(sparse.csr_array(values), (prior, data), exact, log_det + noise_log_det)


def _collinearity(model: Regression, form: ResidualForm) -> float:
    sd = typical_sd(model.noise_sd) if isinstance(model.noise_sd, Prior) else 1.0
    columns = np.vstack([term.matrix.toarray()[:, 1:] / (sd if term.sd else 1) for term in form.terms])
    return np.linalg.cond(columns / np.linalg.norm(columns, axis=0))
