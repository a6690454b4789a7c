"""Any sampler's draws, from files to an ArviZ DataTree. Nothing in a file is unpickled or run."""

import json
import os
import re
from collections.abc import Sequence
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from truepost.io import coda
from truepost.io.draws_arrays import (
    MAX_DRAW_BYTES,
    read_emcee,
    read_json,
    read_parquet,
    read_zip,
    require_room,
)
from truepost.io.draws_csv import read_csv
from truepost.io.sampler_output import DIVERGING, INDEPENDENT, is_other_run, is_reserved, is_weight
from truepost.io.text import few

FORMATS = (
    "the formats that are read are ArviZ netCDF and Zarr, .npz, CmdStan CSV, a plain table in CSV or "
    "Parquet, CODA, emcee's HDF5, and posteriordb's JSON"
)

_SAMPLE_DIMS = ("chain", "draw")


def read_draws(*paths: str | os.PathLike[str], warmup: int = 0) -> xr.DataTree:
    """Reads draws from files, each of which is known by its content and adds its chains.

    Args:
        paths: ArviZ netCDF or Zarr, .npz, CmdStan CSV, a plain table in CSV or Parquet, the CODA files of
            JAGS or BUGS, emcee's HDF5, or posteriordb's JSON, zipped or not.
        warmup: How many draws to drop from the start of each chain, where a file does not mark its warm-up.

    Returns:
        A tree with the group `posterior`, and `sample_stats` where the files hold the sampler's statistics.
        Weights and estimates of the log evidence are kept, under their own names.
    """
    if not isinstance(warmup, Integral) or warmup < 0:
        raise ValueError(f"warmup must be a whole number, at least 0; got {warmup!r}")
    if not paths or not all(isinstance(path, str | os.PathLike) for path in paths):
        raise ValueError("read_draws takes the paths of one or more files, each as an argument")
    files = [Path(path).expanduser() for path in paths]
    if len({path.resolve() for path in files}) < len(files):
        raise ValueError("a file is named twice, so its chains would count twice")
    parts: list[dict[str, xr.Dataset]] = []
    sources = coda.pair_with_index(files)
    first = sources[0][0]
    for path, index in sources:
        room = MAX_DRAW_BYTES - sum(group.nbytes for part in parts for group in part.values())
        parts.append(_read(path, index, room))
        _require_alike(first, parts[0]["posterior"], path, parts[-1]["posterior"])
        if odd := set(_weights(parts[0].get("sample_stats"))) ^ set(_weights(parts[-1].get("sample_stats"))):
            raise ValueError(f"only one of {first} and {path} has the weights {few(sorted(odd))}")
    groups = [group for group in parts[0] if all(group in part for part in parts)]
    if warmup and warmup >= (length := parts[0]["posterior"].sizes["draw"]):
        raise ValueError(f"warmup is {warmup:,}, but a chain has only {length:,} draws")
    return xr.DataTree.from_dict({group: _join([part[group] for part in parts], warmup) for group in groups})


def _read(path: Path, coda_index: Path | None, room: int) -> dict[str, xr.Dataset]:
    if not (path.is_file() or path.is_dir()):
        raise ValueError(f"{path} is not a file" if path.exists() else f"{path} does not exist")
    try:
        if path.is_dir():
            _refuse_pickles(path)
            return _read_tree(path, room, engine="zarr", consolidated=False)
        with path.open("rb") as file:
            start = file.read(256)
        if start.startswith(b"\x89HDF"):
            walkers = read_emcee(path, room)
            return _read_tree(path, room, engine="h5netcdf") if walkers is None else _groups(walkers)
        if start.startswith((b"CDF\x01", b"CDF\x02")):
            return _read_tree(path, room, engine="scipy")
        if start.startswith(b"PK\x03\x04"):
            return _groups(read_zip(path, room, FORMATS))
        if start.startswith(b"PAR1\x15"):
            return _groups(read_parquet(path, room))
        if re.match(rb'(\xef\xbb\xbf)?\s*(\[\s*[{[]|{\s*")', start):
            return _groups(read_json(path, room, FORMATS))
        return _groups(read_csv(path, FORMATS) if coda_index is None else coda.read_chain(path, coda_index))
    except Exception as error:
        # Each library has its own errors for a damaged file.
        if isinstance(error, ValueError) and str(error).startswith(str(path)):
            raise
        raise ValueError(f"{path} cannot be read as draws: {error}; {FORMATS}") from error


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
                f"{path} has no posterior with chain and draw dimensions; it holds {few(opened)}; {FORMATS}"
            )
        if "/sample_stats" in opened:
            groups["sample_stats"] = opened["/sample_stats"]
        for name, group in opened.items():
            is_kept = any(group is kept for kept in groups.values())
            if not is_kept and not is_other_run(name) and (weights := _weights(group)):
                groups["sample_stats"] = groups.get("sample_stats", xr.Dataset()).assign(weights)
        require_room(path, sum(group.nbytes for group in groups.values()), room)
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


def _join(parts: Sequence[xr.Dataset], warmup: int) -> xr.Dataset:
    joined, *rest = (part.drop_vars(_SAMPLE_DIMS, errors="ignore") for part in parts)
    if rest:
        joined = xr.concat(
            [joined, *rest], "chain", data_vars="minimal", coords="minimal", compat="equals", join="exact"
        )
    joined = joined.isel(draw=slice(warmup, None), missing_dims="ignore")
    if not all(part.attrs.get(INDEPENDENT) for part in parts):
        joined.attrs = {name: value for name, value in joined.attrs.items() if name != INDEPENDENT}
    return joined.assign_coords(
        {dim: np.arange(joined.sizes[dim]) for dim in _SAMPLE_DIMS if dim in joined.dims}
    )
