"""Solves models that other people fit, holds each against independent answers, and writes reports/corpus.

    python benchmarks/corpus.py                 # times every model, and writes the report
    python benchmarks/corpus.py --only MODEL    # times some, and writes no report
    python benchmarks/corpus.py --whole-runs    # lets nutpie finish on every model, which is slow
    python benchmarks/corpus.py --independent   # the slow comparisons; goes on where it stopped

The models lie beside the checkout, in ../shared/corpus. Some need patsy, Bambi, pymc-extras and statsmodels.
"""

import argparse
import json
import runpy
import time
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
import nutpie
from arviz_stats.base import array_stats
from measuring import timed
from pymc.model.transform.conditioning import remove_value_transforms
from scipy.special import logsumexp
from threadpoolctl import threadpool_limits

import truepost
from truepost.exact.hyperparameters.mixture import Mixture

ROOT = Path(__file__).resolve().parents[1]
FOLDER = ROOT / "reports" / "corpus"
STORED = FOLDER / "independent.json"
# The points an axis of the plain grid, by the number of hyperparameters.
GRID_POINTS = {1: 400, 2: 120, 3: 44, 4: 30}
DENSITY_DRAWS, NUTS_DRAWS, SEEDS, ALPHA = 10, 1000, 4, 0.01
# In seconds: a run that sets no goal, and the goal beside such a run for up to two hyperparameters.
SHORT_RUN, SHORT_GOAL = 0.5, 1.0
# Compiling for nutpie takes minutes, so a run that was this many times as slow as truepost is not repeated.
CLEAR_LEAD = 2

INTRODUCTION = f"""# The corpus

{{solved}} of {{count}} models are solved. They come from pymc-examples, *Statistical Rethinking*, Bambi,
pymc-extras, posteriordb and the textbooks. `python benchmarks/corpus.py` wrote this page.

- **k** is the number of hyperparameters that are integrated numerically, and **error** is `exact.error`.
- **solve** and **check** are CPU seconds on one thread, with compiled kernels, for 4 x 1,000 draws.
- **nutpie** is the same for its 4 x {NUTS_DRAWS:,} draws, with tuning and without compilation. It is stopped
  at {1.5 * CLEAR_LEAD:g} times truepost's time, and an earlier run stands if it took over {CLEAR_LEAD} times
  truepost's. It is not run where truepost takes under {SHORT_RUN} s, which meets the goal anyway.
- **goal** is that solve plus check take less than nutpie, where that takes over {SHORT_RUN} s, and otherwise
  under {SHORT_GOAL:g} s with up to two hyperparameters. It is missed on {{missed}} of the {{solved}}.
- **density** is the largest gap between `exact.logpdf` plus the log evidence and PyMC's own log density, at
  {DENSITY_DRAWS} exact draws. Under a flat prior it is the gaps' range. It tests all but the integral.
- **grid** tests the integration. It is the largest distance of any mean or sd, in sds, or of the log
  evidence, from a plain product grid with no search, fit or refinement. It includes the grid's own error.
- **NUTS** is the largest distance of any mean from that of nutpie's 4 x {NUTS_DRAWS:,} draws, in standard
  errors, and then the run's divergences. Where those are many, the run is no standard.
- **own draws** counts the failures in {SEEDS} checks of exact draws, at an `alpha` of {ALPHA}.

| model | k | error | solve | check | nutpie | goal | density | grid | NUTS | own draws |
|---|--:|--:|--:|--:|--:|---|--:|--:|--:|--:|
"""


def density_gap(model, exact):
    names = [rv.name for rv in model.free_RVs]
    logp, draws = (
        remove_value_transforms(model).compile_logp(mode="FAST_COMPILE"),
        exact.sample(DENSITY_DRAWS, 0),
    )
    theirs = [logp({name: draws[name][i] for name in names}) for i in range(DENSITY_DRAWS)]
    gaps = np.array(theirs) - exact.marginal(names).logpdf(draws)
    return np.ptp(gaps) if exact.log_evidence is None else np.abs(gaps - exact.log_evidence).max()


def grid_distance(exact):
    """The trapezoid rule in t, with u = centre + scale · sinh(t), over a box well past the answer's nodes."""
    density, rule, axes = exact.density, exact.quadrature, []
    for u in rule.points.T:
        centre = rule.weights @ u
        scale = 2 * np.sqrt(rule.weights @ (u - centre) ** 2)
        t = np.linspace(
            *np.arcsinh(1.3 * (np.array([u.min(), u.max()]) - centre) / scale),
            GRID_POINTS[rule.points.shape[1]],
        )
        axes.append([centre + scale * np.sinh(t), np.log(scale * np.cosh(t) * (t[1] - t[0]))])
    points, log_volumes = (
        np.stack(np.meshgrid(*own), -1).reshape(-1, len(axes)) for own in zip(*axes, strict=True)
    )
    logs = np.nan_to_num(density(points), nan=-np.inf) + log_volumes.sum(1)
    weights, sums = np.exp(logs - logsumexp(logs)), 0
    kept = np.flatnonzero(weights * len(weights) > (1e-6 if len(axes) > 3 else 1e-12))
    for part in np.array_split(kept, len(kept) // 2000 + 1):
        _, means, sds = density.with_moments(points[part])
        sums += weights[part] @ np.nan_to_num([means - rule.mean, (means - rule.mean) ** 2 + sds**2])
    varies, (shift, square) = rule.sd > 0, sums
    moved = np.abs([shift, np.sqrt((square - shift**2).clip(0)) - rule.sd])[:, varies] / rule.sd[varies]
    return max(moved.max(), abs(logsumexp(logs) - rule.log_norm))


def nuts_distance(model, exact):
    compiled = nutpie.compile_pymc_model(model)
    run = nutpie.sample(
        compiled, draws=NUTS_DRAWS, chains=4, cores=1, seed=1, target_accept=0.9, progress_bar=False
    )
    part = exact.marginal([rv.name for rv in model.free_RVs])
    flat = part.layout.flatten({name: run.posterior[name].values for name in part.layout.names})
    varies = part.flat_sd > 0
    errors = np.moveaxis((flat - part.flat_mean)[..., varies] / part.flat_sd[varies], -1, 0)
    distances = np.abs(errors.mean((1, 2))) / array_stats.mcse(errors)
    return {
        "distance": distances.max(),
        "means": len(distances),
        "divergences": int(run.sample_stats["diverging"].sum()),
    }


def compare(model, exact, stored):
    """Adds what `stored` lacks, and yields after each addition."""
    has_grid = isinstance(exact, Mixture)
    comparisons = {"density": lambda: density_gap(model, exact)}
    if has_grid:
        comparisons["grid"] = lambda: grid_distance(exact)
    comparisons["own draws"] = lambda: [
        truepost.check(exact.sample((4, 500), seed), exact, alpha=ALPHA).verdict for seed in range(SEEDS)
    ]
    if not has_grid or len(exact.hyperparameters) > 2:
        comparisons["NUTS"] = lambda: nuts_distance(model, exact)
    for key, function in comparisons.items():
        if key not in stored:
            stored[key] = function()
            yield key


def nuts_seconds(model, patience):
    """With its default settings. Also whether it finished, as it is stopped after `patience` seconds."""
    compiled = nutpie.compile_pymc_model(model)
    start = time.process_time()
    run = nutpie.sample(
        compiled, draws=NUTS_DRAWS, chains=4, cores=1, seed=1, progress_bar=False, blocking=False
    )
    while (spent := time.process_time() - start) < patience:
        with suppress(TimeoutError):
            run.wait(timeout=0.2)
            return round(time.process_time() - start, 2), True
    run.cancel()
    return round(spent, 2), False


def against_nuts(model, k, ours, stored, whole_runs):
    """nutpie's seconds, and whether the goal is met."""
    if ours < SHORT_RUN and not whole_runs:
        return "", "met"
    earlier = stored.get("seconds", {"ours": 0, "nutpie": 0})
    is_old = earlier["nutpie"] > CLEAR_LEAD * max(ours, earlier["ours"]) and not whole_runs
    if not is_old:
        theirs, finished = nuts_seconds(model, np.inf if whole_runs else 1.5 * CLEAR_LEAD * ours)
        stored["seconds"] = {"ours": round(ours, 2), "nutpie": theirs, "finished": finished}
    theirs, finished = stored["seconds"]["nutpie"], stored["seconds"]["finished"]
    note = f" (earlier, beside {earlier['ours']:.2f})" if is_old else ""
    goal = theirs if theirs > SHORT_RUN else SHORT_GOAL
    verdict = "none" if theirs <= SHORT_RUN and k > 2 else "met" if ours < goal else "MISSED"
    return f"{'' if finished else 'over '}{theirs:.2f}{note}", verdict


def solved_and_checked(model):
    exact, solving = timed(truepost.solve, model)
    return exact, solving, timed(truepost.check, exact.sample((4, 1000), seed=1), exact)[1]


def row(name, model, stored, whole_runs):
    exact, solving, checking = solved_and_checked(model)
    if solving + checking > SHORT_RUN:  # Part of that may be the first use of a library or a kernel.
        exact, solving, checking = solved_and_checked(model)
    k = len(exact.hyperparameters) if isinstance(exact, Mixture) else 0
    cells = [name, k, f"{exact.error:.0e}", f"{solving:.2f}", f"{checking:.2f}"]
    cells += against_nuts(model, k, solving + checking, stored, whole_runs)
    cells += [f"{stored[key]:.0e}" if key in stored else "" for key in ("density", "grid")]
    cells += [
        "{distance:.1f} of {means} means; {divergences}".format(**stored["NUTS"]) if "NUTS" in stored else ""
    ]
    cells += [stored["own draws"].count("fail") if "own draws" in stored else ""]
    return f"| {' | '.join(map(str, cells))} |"


def timed_rows(models, stored, whole_runs):
    print("| model | k | error | solve | check | nutpie | goal |")
    rows, refusals = [], []
    for name, build in models.items():
        try:
            rows.append(row(name, build(), stored.setdefault(name, {}), whole_runs))
            STORED.write_text(json.dumps(stored, indent=1) + "\n")
            print(" | ".join(rows[-1].split(" | ")[:7]), "|", flush=True)
        except truepost.NotExactError as refusal:
            refusals.append(f"| {name} | {refusal} |")
    return rows, refusals


def write_report(rows, refusals):
    missed = sum("| MISSED |" in line for line in rows)
    table = INTRODUCTION.format(solved=len(rows), count=len(rows + refusals), missed=missed) + "\n".join(rows)
    refused = "\n".join(["## Refused\n\n| model | why |\n|---|---|", *refusals])
    (FOLDER / "report.md").write_text(f"{table}\n\n{refused}\n")


def compare_all(models, stored):
    for name, build in models.items():
        if stored.get(name, {}).get("done"):
            continue
        try:
            exact = truepost.solve(model := build())
        except truepost.NotExactError:
            continue
        for key in compare(model, exact, stored.setdefault(name, {})):
            print(name, key, stored[name][key], flush=True)
            STORED.write_text(json.dumps(stored, indent=1) + "\n")
        stored[name]["done"] = True
        STORED.write_text(json.dumps(stored, indent=1) + "\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--independent", nargs="*", metavar="MODEL", help="compare these models, or all")
    parser.add_argument("--only", nargs="+", metavar="MODEL", help="time these models, and write no report")
    parser.add_argument("--whole-runs", action="store_true", help="let nutpie finish on every model")
    arguments = parser.parse_args()
    models = runpy.run_path(str(ROOT.parent / "shared" / "corpus" / "corpus.py"))["MODELS"]
    FOLDER.mkdir(exist_ok=True)
    stored = json.loads(STORED.read_text()) if STORED.exists() else {}
    if arguments.independent is not None:
        compare_all({name: models[name] for name in arguments.independent or models}, stored)
        return
    solved_and_checked(models["pdb_rats"]())  # loads the kernels
    found = timed_rows(
        {name: models[name] for name in arguments.only or models}, stored, arguments.whole_runs
    )
    if not arguments.only:
        write_report(*found)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with threadpool_limits(1):
        main()
