"""Any sampler's draws, from files to an ArviZ DataTree. Nothing in a file is unpickled or run."""

import json
import os
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from truepost.io.draws_csv import read_csv
from truepost.io.sampler_output import DIVERGING, is_other_run, is_reserved, is_weight
from truepost.io.text import few

MAX_DRAW_BYTES = 4 * 2**30

_SAMPLE_DIMS = ("chain", "draw")


def read_draws(*paths: str | os.PathLike[str]) -> xr.DataTree:
    """Reads ArviZ netCDF or Zarr, .npz, CmdStan CSV or plain CSV. Each further file adds its chains.

    The tree has the group `posterior`, and `sample_stats` where the files hold the sampler's statistics.
    Weights are kept, under their own names.
    """
    if not paths or not all(isinstance(path, str | os.PathLike) for path in paths):
        raise ValueError("read_draws takes the paths of one or more files, each as an argument")
    files = [Path(path).expanduser() for path in paths]
    if len({path.resolve() for path in files}) < len(files):
        raise ValueError("a file is named twice, so its chains would count twice")
    parts: list[dict[str, xr.Dataset]] = []
    for path in files:
        room = MAX_DRAW_BYTES - sum(group.nbytes for part in parts for group in part.values())
        parts.append(_read(path, room))
        _require_alike(files[0], parts[0]["posterior"], path, parts[-1]["posterior"])
        if odd := set(_weights(parts[0].get("sample_stats"))) ^ set(_weights(parts[-1].get("sample_stats"))):
            raise ValueError(f"only one of {files[0]} and {path} has the weights {few(sorted(odd))}")
    groups = [group for group in parts[0] if all(group in part for part in parts)]
    return xr.DataTree.from_dict({group: _join([part[group] for part in parts]) for group in groups})


def _read(path: Path, room: int) -> dict[str, xr.Dataset]:
    if not (path.is_file() or path.is_dir()):
        raise ValueError(f"{path} is not a file" if path.exists() else f"{path} does not exist")
    try:
        if path.is_dir():
            _refuse_pickles(path)
            return _read_tree(path, room, engine="zarr", consolidated=False)
        with path.open("rb") as file:
            magic = file.read(4)
        if magic == b"\x89HDF":
            return _read_tree(path, room, engine="h5netcdf")
        if magic in (b"CDF\x01", b"CDF\x02"):
            return _read_tree(path, room, engine="scipy")
        return _groups(_read_npz(path, room) if magic == b"PK\x03\x04" else read_csv(path))
    except Exception as error:
        # Each library has its own errors for a damaged file.
        if isinstance(error, ValueError) and str(error).startswith(str(path)):
            raise
        raise ValueError(f"{path} cannot be read as draws: {error}") from error


def _require_room(path: Path, size: int, room: int) -> None:
    if size > room:
        raise ValueError(f"{path} unpacks to {size:,} bytes; the limit for all files is {MAX_DRAW_BYTES:,}")


def _refuse_pickles(folder: Path) -> None:
    """A Zarr store may name pickle as its codec."""

    def inspect(fields: dict[str, Any]) -> None:
        if any("pickle" in str(fields.get(key, "")).lower() for key in ("id", "name")):
            raise ValueError(f"{folder} holds pickled data, which could run code")

    if not any((folder / name).is_file() for name in ("zarr.json", ".zgroup")):
        raise ValueError(f"{folder} is a folder, but no Zarr store; name the files in it")
    for parent, _, names in folder.walk(follow_symlinks=True):
        for name in (name for name in names if name.lower() in ("zarr.json", ".zarray")):
            json.loads((parent / name).read_bytes(), object_hook=inspect)


def _read_tree(path: Path, room: int, **options: Any) -> dict[str, xr.Dataset]:
    if options["engine"] == "scipy":
        opened = {"/": xr.open_dataset(path, create_default_indexes=False, **options)}
    else:
        opened = xr.open_groups(path, create_default_indexes=False, **options)
    try:
        groups = {"posterior": opened.get("/posterior", opened["/"])}
        if not set(_SAMPLE_DIMS) & set(groups["posterior"].dims):
            raise ValueError(
                f"{path} has no posterior with chain and draw dimensions; it holds {few(opened)}"
            )
        if "/sample_stats" in opened:
            groups["sample_stats"] = opened["/sample_stats"]
        for name, group in opened.items():
            is_kept = any(group is kept for kept in groups.values())
            if not is_kept and not is_other_run(name) and (weights := _weights(group)):
                groups["sample_stats"] = groups.get("sample_stats", xr.Dataset()).assign(weights)
        _require_room(path, sum(group.nbytes for group in groups.values()), room)
        return {name: _indexed(group.compute()) for name, group in groups.items()}
    finally:
        for group in opened.values():
            group.close()


def _weights(group: xr.Dataset | None) -> dict[str, xr.DataArray]:
    arrays = {} if group is None else {str(name): array for name, array in group.data_vars.items()}
    return {name: array for name, array in arrays.items() if "draw" in array.dims and is_weight(name, array)}


def _indexed(group: xr.Dataset) -> xr.Dataset:
    group = group.assign_coords({dim: group[dim].variable for dim in group.dims if dim in group.coords})
    return group if "chain" in group.dims else group.expand_dims("chain")


def _read_npz(path: Path, room: int) -> xr.Dataset:
    """The largest array says how many chains and draws there are. Arrays of other shapes are kept aside."""
    with zipfile.ZipFile(path) as archive:
        _require_room(path, sum(member.file_size for member in archive.infolist()), room)
    with np.load(path, allow_pickle=False) as archive:
        arrays = {name: np.asarray(archive[name]) for name in archive.files}
    counts = max(arrays.values(), key=lambda array: (array.ndim > 1, np.prod(array.shape[:2]))).shape[:2]
    if len(counts) < 2:
        raise ValueError(f"{path} holds no array of shape (chain, draw, ...)")
    variables = {}
    for name, array in arrays.items():
        first = _SAMPLE_DIMS if array.shape[:2] == counts else ()
        variables[name] = ((*first, *(f"{name}_dim_{i}" for i in range(array.ndim - len(first)))), array)
    return xr.Dataset({name: variable for name, variable in variables.items() if variable[0]})


def _groups(columns: xr.Dataset) -> dict[str, xr.Dataset]:
    """Parts the sampler's statistics from the draws, under ArviZ's name for divergences."""
    reserved = [name for name in map(str, columns.data_vars) if is_reserved(name)]
    stats = {name.removesuffix("__"): columns[name] for name in reserved if name not in DIVERGING}
    if flags := [name for name in reserved if name in DIVERGING]:
        stats["diverging"] = columns[flags[0]] == 1
    posterior = {"posterior": columns.drop_vars(reserved)}
    return posterior | {"sample_stats": xr.Dataset(stats)} if stats else posterior


def _require_alike(first_path: Path, first: xr.Dataset, path: Path, other: xr.Dataset) -> None:
    if odd := set(first.data_vars) ^ set(other.data_vars):
        raise ValueError(f"{first_path} and {path} differ in their variables: {few(sorted(map(str, odd)))}")
    for name in first.data_vars:
        ours, theirs = (_sizes_but_chain(draws[name]) for draws in (first, other))
        if ours != theirs:
            raise ValueError(f"a chain of {name} has shape {ours} in {first_path}, but {theirs} in {path}")
    for dim in set(first.indexes) & set(other.indexes) - set(_SAMPLE_DIMS):
        if not first.indexes[dim].equals(other.indexes[dim]):
            raise ValueError(f"{first_path} and {path} differ in their labels along {dim!r}")


def _sizes_but_chain(array: xr.DataArray) -> dict[Any, int]:
    return {dim: size for dim, size in array.sizes.items() if dim != "chain"}


def _join(parts: Iterable[xr.Dataset]) -> xr.Dataset:
    joined, *rest = (part.drop_vars(_SAMPLE_DIMS, errors="ignore") for part in parts)
    if rest:
        joined = xr.concat(
            [joined, *rest], "chain", data_vars="minimal", coords="minimal", compat="equals", join="exact"
        )
    return joined.assign_coords(
        {dim: np.arange(joined.sizes[dim]) for dim in _SAMPLE_DIMS if dim in joined.dims}
    )
