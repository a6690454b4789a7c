"""The "auto" twins' coordinates, which NUTS finds easy. Each language writes the same `ResidualForm`.

Its free variables are z and the unknown sds. The coordinates v are z, but for the innovations, which are
z times process_sd over its typical value.
"""

from truepost.models.regression import Regression
from truepost.models.trajectory import Trajectory
from truepost.twins.forms import single_point
from truepost.twins.statement import typical_sd
from truepost.twins.tuned.regression import compressed_regression
from truepost.twins.tuned.residuals import ResidualForm, on_support, scale_columns
from truepost.twins.tuned.trajectory import knotted_trajectory


def residual_form(model: Regression | Trajectory) -> ResidualForm:
    """The model with no constraints left, in coordinates that do not depend on units."""
    form = compressed_regression(model) if isinstance(model, Regression) else knotted_trajectory(model)
    if form.constraints.shape[0]:
        form = on_support(form)
    if not form.size and not model.unknowns:
        raise single_point(model)
    return scale_columns(form, {name: typical_sd(prior) for name, prior in model.unknowns.items()})
