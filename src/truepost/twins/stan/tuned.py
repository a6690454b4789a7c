"""The "auto" twin: one program for every model, so that it is compiled once."""

from textwrap import indent
from typing import Any

import numpy as np
from scipy import sparse

from truepost.models.prior import FAMILIES
from truepost.models.regression import Regression
from truepost.models.trajectory import Trajectory
from truepost.twins.stan.priors import SD_PRIORS
from truepost.twins.stan.program import SD_NAMES, StanProgram, named_parts
from truepost.twins.statement import typical_sd
from truepost.twins.tuned import residual_form
from truepost.twins.tuned.residuals import Partition, StretchTable

NO_STRETCHES = StretchTable(np.empty(0, np.intp), np.empty(0), np.empty(0), np.empty(0, np.intp))
NO_PARTITION = Partition(np.empty(0), np.empty(0, np.intp), np.empty((0, 0)))


def _prior_by_family() -> str:
    branches = []
    for number, (family, statement) in enumerate(SD_PRIORS.items(), 1):
        numbers = {key: f"prior[k, {place}]" for place, key in enumerate(FAMILIES[family], 1)}
        body = indent(statement.format(sd="sds[k]", **numbers), "  ")
        branches.append(f"if (family[k] == {number}) {{\n{body}\n}}")
    return indent(" else ".join(branches), "    ")


CODE = f"""\
// Any linear-Gaussian model, as normal residuals in coordinates that NUTS finds easy.
// To read the model as a textbook writes it, ask for parameterisation="centred" or "non-centred".
functions {{
  // How far some coordinates grow with an sd: in proportion at a centring of 0, and not at all at 1.
  vector stretches(vector sd_ratio, array[] int stretch_sd, vector centring) {{
    vector[rows(centring)] ratio = append_row(1, sd_ratio)[stretch_sd];
    return ratio ./ sqrt(1 - centring + centring .* square(ratio));
  }}
  // The last coordinates divide `total` into parts, one for each row of `variances`, as a bridge does.
  vector divided(vector z, vector total, matrix variances) {{
    int parts = rows(variances), n = rows(total), before = rows(z) - (parts - 1) * n;
    vector[rows(z) + n] v = append_row(z, total);
    vector[n] left = total;
    for (k in 1:parts - 1) {{
      int first = before + (k - 1) * n + 1;
      vector[n] own = variances[k]', later = variances[k + 1:]' * ones_vector(parts - k);
      vector[n] rest = later ./ (own + later), departure = sqrt(own .* rest) .* segment(z, first, n);
      v[first:first + n - 1] = own ./ (own + later) .* left + departure;
      left = rest .* left - departure;
    }}
    v[rows(z) + 1:] = left;
    return v;
  }}
}}
data {{
  int<lower=0> Z;  // coordinates
  int<lower=0> D;  // coefficients of a regression
  int<lower=0> E;  // its groups' effects
  int<lower=0> T;  // steps of a trajectory
  int<lower=0> N;  // entries of its state

  // Two matrices in compressed sparse rows. One gives the residuals, and the other the model's variables.
  int residual_rows, residual_size, value_rows, value_size;
  vector[residual_size] residual_weights;
  array[residual_size] int residual_columns;
  array[residual_rows + 1] int residual_starts;
  vector[value_size] value_weights;
  array[value_size] int value_columns;
  array[value_rows + 1] int value_starts;

  // The unknown sds.
  int<lower=0> K;
  array[K] int family;
  array[K, 2] real prior;
  vector[K] typical, least, most;
  array[3] int<lower=0, upper=K> place;  // of noise_sd, process_sd and observation_sd; 0 if known
  int<lower=0> J;
  array[J] int<lower=1, upper=K> named;  // the places of the others

  // Each coordinate is z times one of S stretches.
  int<lower=0> S;
  array[S] int stretch_sd;  // a place in [1, the sds]
  vector[S] centring, stretch_count;
  array[S ? Z : 0] int stretch_of;

  // The last coordinates divide P totals into Q parts, each with the variances of one sd.
  int<lower=0> P, Q;
  vector[P] total;
  array[Q] int part_sd;  // a place in [1, the sds]
  matrix[Q, P] part_variances;

  // Each term is a run of residuals, which stands for `count` normal variables of one sd.
  int<lower=0> terms;
  array[terms + 1] int first_row;
  array[terms] int count;
  array[terms] int<lower=0, upper=K> term_sd;  // 0 if it is 1
  // Each of the last residuals has a variance of its own: shares * square([1, the sds]).
  int<lower=0> M;
  matrix[M, K + 1] shares;
}}
parameters {{
  vector[Z] z;
  vector<lower=least ./ typical, upper=most ./ typical>[K] sd_ratio;  // of each sd to its typical value
}}
model {{
  vector[K] sds = typical .* sd_ratio;
  vector[S] stretch = stretches(sd_ratio, stretch_sd, centring);
  matrix[Q, P] variances = diag_pre_multiply(square(append_row(1, sd_ratio)[part_sd]), part_variances);
  vector[Z] v = S ? z .* stretch[stretch_of] : z;
  vector[residual_rows] residuals = csr_matrix_times_vector(residual_rows, 1 + Z + P, residual_weights,
    residual_columns, residual_starts, append_row(1, P ? divided(v, total, variances) : v));
  if (P) target += (sum(log(variances)) - sum(log(ones_row_vector(Q) * variances))) / 2;
  target += dot_product(stretch_count, log(stretch));
  if (M) tail(residuals, M) ~ normal(0, sqrt(shares * square(append_row(1, sds))));
  for (j in 1:terms) {{
    real s = term_sd[j] ? sds[term_sd[j]] : 1.0;
    target += -0.5 * dot_self(residuals[first_row[j]:first_row[j + 1] - 1]) / square(s) - count[j] * log(s);
  }}
  for (k in 1:K) {{
{_prior_by_family()}
  }}
}}
generated quantities {{
  // What the model lacks has no entries.
  vector[D] theta;
  vector[E] effects;
  array[T] vector[N] x;
  array[place[1] > 0] real noise_sd;
  array[place[2] > 0] real process_sd;
  array[place[3] > 0] real observation_sd;
  vector[J] named_sds;
  {{
    vector[K] sds = typical .* sd_ratio;
    vector[S] stretch = stretches(sd_ratio, stretch_sd, centring);
    matrix[Q, P] variances = diag_pre_multiply(square(append_row(1, sd_ratio)[part_sd]), part_variances);
    vector[Z] v = S ? z .* stretch[stretch_of] : z;
    vector[value_rows] values = csr_matrix_times_vector(value_rows, 1 + Z + P, value_weights, value_columns,
      value_starts, append_row(1, P ? divided(v, total, variances) : v));
    theta = head(values, D);
    effects = tail(values, E);
    named_sds = sds[named];
    for (t in 1:T) x[t] = segment(values, (t - 1) * N + 1, N);
    if (place[1]) noise_sd[1] = sds[place[1]];
    if (place[2]) process_sd[1] = sds[place[2]];
    if (place[3]) observation_sd[1] = sds[place[3]];
  }}
}}
"""


def tuned(model: Regression | Trajectory) -> StanProgram:
    form, priors = residual_form(model), list(model.unknowns.values())
    every = form.terms_by_sd(model.unknowns)
    terms = [term for term in every if term.shares is None]
    shares = np.vstack([np.empty((0, 1 + len(priors))), *(t.shares for t in every if t.shares is not None)])
    place: dict[str | None, int] = {name: number for number, name in enumerate(model.unknowns, 1)}
    shape = model.layout.variables[0].shape
    D, T, N = (*shape, 0, 0) if isinstance(model, Regression) else (0, *shape)
    table = form.stretch_table(model.unknowns) or NO_STRETCHES
    partition = form.partition or NO_PARTITION
    named = [place[name] for name in model.unknowns if name not in SD_NAMES]
    numbers = [[prior.parameters[key] for key in FAMILIES[prior.family]] for prior in priors]
    data = {
        "Z": form.size,
        "D": D,
        "E": model.gaussian.size - model.gaussian.variables[0].size,
        "T": T,
        "N": N,
        **_compressed("residual", sparse.vstack([term.matrix for term in every], "csr")),
        **_compressed("value", form.values),
        "K": len(priors),
        "family": [1 + list(SD_PRIORS).index(prior.family) for prior in priors],
        "prior": [[*row, 0.0, 0.0][:2] for row in numbers],
        "typical": [typical_sd(prior) for prior in priors],
        "least": [prior.parameters.get("lower", 0.0) for prior in priors],
        "most": [prior.parameters.get("upper", np.inf) for prior in priors],
        "place": [place.get(name, 0) for name in SD_NAMES],
        "J": len(named),
        "named": named,
        "S": len(table.sd),
        "stretch_sd": 1 + table.sd,
        "centring": table.centring,
        "stretch_count": table.counts,
        "stretch_of": 1 + table.row,
        "P": len(partition.total),
        "Q": len(partition.sd),
        "total": partition.total,
        "part_sd": 1 + partition.sd,
        "part_variances": partition.variances,
        "terms": len(terms),
        "first_row": np.cumsum([1, *(term.matrix.shape[0] for term in terms)]),
        "count": [term.count for term in terms],
        "term_sd": [place.get(term.sd, 0) for term in terms],
        "M": len(shares),
        "shares": shares,
    }
    return StanProgram(CODE, data, named_parts(model))


def _compressed(name: str, matrix: sparse.csr_array) -> dict[str, Any]:
    matrix = sparse.csr_array(matrix).sorted_indices()
    parts = {
        "rows": matrix.shape[0],
        "size": matrix.nnz,
        "weights": matrix.data,
        "columns": 1 + matrix.indices,
        "starts": 1 + matrix.indptr,
    }
    return {f"{name}_{part}": value for part, value in parts.items()}
