"""What samplers write beside a model's variables, known by name: statistics, weights and the like."""

import re
from typing import Any

import numpy as np

DIVERGING = ("diverging", "divergent__", "divergent", "numerical_error")
# The flat vector of a sampler that names no variables.
POSITION = "position"
# The attribute of a posterior group whose draws are independent.
INDEPENDENT = "independent_draws"

_STATISTIC = re.compile(
    r"lp|lprior|deviance|(log|ln)(p|l|prob|probability|post|posterior|density|prior|lik|like|likelihood|joint)"
    r"|(potential|(max)?hamiltonian)?energy(error)?|(is)?accept(ed|ance)?(rate|prob|stat|ratio|fraction)?"
    r"|diverg(ing|ent)|(nom)?stepsize|(tree)?depth|(n|num)(steps|leapfrog)|chain|draw|iter|iteration"
)
# PyMC names a variable on its unconstrained scale after the transform: sigma_log__.
_TRANSFORMED = re.compile(
    r"(.+?)_(log|logodds|log_exp_m1|interval|ordered|chain|simplex|sumto1|zerosum|circular|cholesky.*)__"
)
_QUALIFIER = (
    r"(log|ln|importance|imp|is|psis|smc|sampl(e|ing)|draw|particle|posterior|raw|(un)?norm(ali[sz]ed)?)"
)
_WEIGHT = re.compile(
    rf"{_QUALIFIER}*(weights?|wg?ts?){_QUALIFIER}*|(log|ln|l|i|logi)ws?|(log|importance)+ratios?"
)
_LOG_EVIDENCE = re.compile(r"(log|ln)(z|evidence|marginallikelihood)(?P<error>err(or)?|se|sd)?")


def _letters(name: str) -> str:
    """The same for log_weight, .log_weight, logWeight and log_weight__."""
    return re.sub(r"[\W_]", "", str(name).casefold())


def untransformed(name: str) -> str | None:
    """The variable that this is a transformed copy of, if any."""
    match = _TRANSFORMED.fullmatch(str(name))
    return match[1] if match else None


def is_other_run(group: str) -> bool:
    """Whether a DataTree's group describes other draws than the posterior's."""
    return "warmup" in group or "prior" in group


def is_reserved(name: str) -> bool:
    """Whether no model can have this variable. Stan ends its own columns with two underscores."""
    return name in DIVERGING or (str(name).endswith("__") and not untransformed(name))


def is_statistic(name: str) -> bool:
    """Whether this describes the sampler's run, if the model has no variable of this name."""
    return is_reserved(name) or bool(_STATISTIC.fullmatch(_letters(name)) or evidence_role(name))


def is_weight(name: str, values: Any) -> bool:
    """Whether these are the draws' weights, if the model has no variable of this name."""
    if name != "w" and not _WEIGHT.fullmatch(_letters(name)):
        return False
    array = np.asarray(values)
    # A vector for each draw is a parameter, such as a mixture's weights. So is a w that can be negative.
    if any(length > 1 for length in array.shape[2:]):
        return False
    return name != "w" or (array.dtype.kind in "fiu" and not (array < 0).any())


def weight_role(name: str) -> str:
    return "log_weights" if re.search(r"log|ln|^lws?$", _letters(name)) else "weights"


def evidence_role(name: str) -> str | None:
    match = _LOG_EVIDENCE.fullmatch(_letters(name))
    return match and "log_evidence" + "_se" * bool(match["error"])
