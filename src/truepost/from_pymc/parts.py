"""A `pm.Model` taken apart, so that an edited copy can be made and the user's own is left as it is."""

from collections.abc import Mapping
from typing import Any

import pymc as pm
from pytensor.graph.traversal import toposort


class Parts:
    """The model's variables, and what it records of each, in dicts by name that may be edited."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self.free, self.observed, self.deterministics, self.potentials = (
            {variable.name: variable for variable in group}
            for group in (model.free_RVs, model.observed_RVs, model.deterministics, model.potentials)
        )
        self.data = {rv.name: model.rvs_to_values[rv] for rv in model.observed_RVs}
        self.transforms = {rv.name: model.rvs_to_transforms[rv] for rv in model.free_RVs}
        self.initvals = {rv.name: value for rv, value in model.rvs_to_initial_values.items()}
        self.dims = dict(model.named_vars_to_dims)

    def assembled(self, substitutes: Mapping[Any, Any] | None = None) -> Any:
        """A new `pm.Model` of the parts. Wherever they use a key of `substitutes`, it uses the value."""
        named = self.free | self.observed | self.deterministics | self.potentials
        copies: dict[Any, Any] = {}
        _copy(list(named.values()), substitutes or {}, copies)
        named = {name: copies[variable] for name, variable in named.items()}
        parents_first = {node: place for place, node in enumerate(toposort(named.values()))}

        with pm.Model(model=None) as model:
            for dim, labels in self._model.coords.items():
                model.add_coord(dim, labels, length=self._model.dim_lengths[dim] if labels is None else None)
            for name in sorted(self.free | self.observed, key=lambda name: parents_first[named[name].owner]):
                model.register_rv(
                    named[name],
                    name,
                    observed=self.data.get(name),
                    dims=self.dims.get(name),
                    default_transform=self.transforms.get(name),
                    initval=self.initvals.get(name),
                )
            for name in self.deterministics:
                pm.Deterministic(name, named[name], dims=self.dims.get(name))
            for name in self.potentials:
                pm.Potential(name, named[name])
        model.free_RVs.sort(key=lambda rv: list(self.free).index(rv.name))
        return model


def _copy(variables: list[Any], substitutes: Mapping[Any, Any], copies: dict[Any, Any]) -> None:
    """Each node is copied once. `graph_replace` would leave the substitutes tied to the originals."""
    for node in list(toposort(variables, blockers=[*substitutes, *copies])):
        for old in node.inputs:
            if old in substitutes and old not in copies:
                _copy([substitutes[old]], substitutes, copies)
                copies[old] = copies[substitutes[old]]
        if node.outputs[0] not in copies:
            new = node.clone_with_new_inputs([copies.get(old, old) for old in node.inputs])
            copies.update(zip(node.outputs, new.outputs, strict=True))
