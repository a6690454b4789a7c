"""Times the file readers, beside the bare readers of pandas and NumPy, and the report. Prints Markdown."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
from measuring import peak_megabytes, seconds

import truepost

Case = tuple[str, Callable[[], object], dict[str, Callable[[], object]]]


def table_case(folder: Path, rows: int) -> Case:
    names = [f"c{j}" for j in range(21)]
    data = folder / f"table{rows}.csv"
    values = np.random.default_rng(rows).standard_normal((rows, len(names)))
    np.savetxt(data, values, "%.8g", ",", header=",".join(names), comments="")
    model = data.with_suffix(".toml")
    model.write_text(f'kind = "regression"\ndata = "{data.name}"\ny = "c0"\nX = {names[1:]}\nnoise_sd = 1\n')
    peers = {
        "pandas": lambda: pd.read_csv(data).to_numpy(),
        "NumPy": lambda: np.loadtxt(data, delimiter=",", skiprows=1),
    }
    return f"`load`, {rows:,} rows of 21 columns", partial(truepost.load, model), peers


def draws_case(folder: Path, steps: int) -> Case:
    names = ["lp__", *(f"x.{t + 1}.{j + 1}" for j in range(4) for t in range(steps))]
    paths = [folder / f"chain{steps}-{chain}.csv" for chain in range(4)]
    for chain, path in enumerate(paths):
        values = np.random.default_rng(chain).standard_normal((1000, len(names)))
        np.savetxt(path, values, "%.8g", ",", header="# method = sample\n" + ",".join(names), comments="")
    # NumPy's reader is what CmdStanPy calls.
    peers = {
        "pandas": lambda: np.stack([pd.read_csv(path, comment="#").to_numpy() for path in paths]),
        "NumPy": lambda: np.stack([np.loadtxt(path, delimiter=",", skiprows=2) for path in paths]),
    }
    return (
        f"`read_draws`, CmdStan CSV, 4 x 1,000 x {4 * steps:,}",
        partial(truepost.read_draws, *paths),
        peers,
    )


def binary_case(suffix: str, folder: Path, size: int) -> Case:
    x, path = np.random.default_rng(size).standard_normal((4, 1000, size)), folder / f"draws{size}.{suffix}"
    tree = az.from_dict({"posterior": {"x": x}})
    save, peer = {
        "nc": (tree.to_netcdf, {"ArviZ": lambda: az.from_netcdf(path).load()}),
        "zarr": (tree.to_zarr, {"ArviZ": lambda: az.from_zarr(path).load()}),
        "npz": (partial(np.savez, x=x), {"NumPy": lambda: np.load(path)["x"]}),
    }[suffix]
    save(path)
    return f"`read_draws`, .{suffix}, 4 x 1,000 x {size:,}", partial(truepost.read_draws, path), peer


def report_case(folder: Path, size: int) -> Case:
    y = np.random.default_rng(size).standard_normal(size).cumsum()
    exact = truepost.solve(truepost.Trajectory(y, 1, 1, 1, 1, 0, 1))
    result = truepost.check(exact.sample((4, 250), seed=1), exact)
    return (
        f"`write_report`, {size:,} dimensions",
        partial(truepost.write_report, result, folder / "report"),
        {},
    )


def cases(folder: Path) -> Iterator[Case]:
    binary = [(partial(binary_case, suffix), 200) for suffix in ("nc", "zarr", "npz")]
    for make, size in ((table_case, 20_000), (draws_case, 50), *binary, (report_case, 200)):
        yield make(folder, size)
        yield make(folder, 10 * size)


def main() -> None:
    print("| task | time | best peer | peer's time | peak memory |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for task, ours, peers in cases(Path(folder)):
            best = min(((seconds(work), name) for name, work in peers.items()), default=None)
            peer = f"{best[1]} | {best[0]:.3f} s" if best else " | "
            print(f"| {task} | {seconds(ours):.3f} s | {peer} | {peak_megabytes(ours):.0f} MB |", flush=True)


if __name__ == "__main__":
    main()
