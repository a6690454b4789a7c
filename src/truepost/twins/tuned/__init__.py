"""The "auto" twins' coordinates, which NUTS finds easy. Each language writes the same `ResidualForm`.

Its free variables are z and the unknown sds. The coordinates v are z, but for those that grow with an sd,
as a non-centred one does: see `Stretch` and `Partition`.
"""

from truepost.models.regression import Regression
from truepost.models.trajectory import Trajectory
from truepost.twins.forms import single_point
from truepost.twins.statement import typical_sds
from truepost.twins.tuned.regression import compressed_regression, grouped_regression
from truepost.twins.tuned.residuals import ResidualForm, on_support, scale_columns
from truepost.twins.tuned.trajectory import knotted_trajectory, partitioned_trajectory, superposed_trajectory


def residual_form(model: Regression | Trajectory) -> ResidualForm:
    """The model with no constraints left, in coordinates that do not depend on units."""
    if isinstance(model, Regression):
        form = grouped_regression(model) if model.groups else compressed_regression(model)
    elif (divided := partitioned_trajectory(model)) is not None:
        return divided
    else:
        form = superposed_trajectory(model) if len(model.process_terms) > 1 else knotted_trajectory(model)
    if form.constraints.shape[0]:
        form = on_support(form)
    if not form.size and not model.unknowns:
        raise single_point(model)
    return scale_columns(form, typical_sds(model))
