"""Runs the cases, and counts the verdicts."""

import math
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import special

from truepost.api.check import check
from truepost.arrays import require_counts
from truepost.studies.cells import Cell, derive_seed, run_cells
from truepost.studies.power.cases import Case, Expectation, cases
from truepost.studies.power.peers import arviz_recipe, rtol_check
from truepost.studies.power.targets import posterior

ALPHA = 0.01
STRICT_ALPHA = 1e-4
_REPEATS_A_CELL = 1000


@dataclass(frozen=True)
class Rate:
    """`count` of `repeats`, with its 95% interval (Clopper and Pearson)."""

    count: int
    repeats: int
    low: float
    high: float

    @classmethod
    def of(cls, count: int, repeats: int) -> "Rate":
        low = special.betaincinv(count, repeats - count + 1, 0.025) if count else 0
        high = special.betaincinv(count + 1, repeats - count, 0.975) if count < repeats else 1
        return cls(count, repeats, round(float(low), 6), round(float(high), 6))

    @classmethod
    def pooled(cls, rates: Iterable["Rate"]) -> "Rate":
        counts, repeats = zip(*((rate.count, rate.repeats) for rate in rates), strict=True)
        return cls.of(sum(counts), sum(repeats))


@dataclass(frozen=True)
class PowerRow:
    """One case: how often the check said what, and how often the other two raised an alarm."""

    group: str
    name: str
    expect: Expectation
    fail: Rate
    inconclusive: Rate
    strict_fail: Rate  # at STRICT_ALPHA; counted for right draws only
    arviz: Rate
    rtol: Rate
    finding: str | None  # the commonest first finding of a failure


@dataclass(frozen=True)
class PowerStudy:
    rows: tuple[PowerRow, ...]
    errors: dict[str, str]  # the cases that could not be run
    alpha: float
    strict_alpha: float
    repeats: int
    seed: int
    cpu_seconds: float


def power(
    repeats: int = 1000,
    seed: int = 1,
    *,
    only: Iterable[str] = (),
    executor: Executor | None = None,
    workers: int | None = None,
    folder: str | Path | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> PowerStudy:
    """The check's false alarms and detections, measured by simulation.

    `repeats` is the number of runs of a case; slow cases get a fixed part of it. `seed` fixes every run.
    `only` keeps the cases whose "group: name" holds one of its phrases. The cells run on `executor`, or else
    in `workers` local processes, and are saved in `folder` as they finish. `progress` is called with the
    number of finished cells and their total.
    """
    require_counts(repeats=repeats, seed=seed)
    repeats, seed = int(repeats), int(seed)
    chosen = _chosen([only] if isinstance(only, str) else list(only))
    jobs = []
    for case in chosen:
        total, with_peer = (math.ceil(repeats * share) for share in (case.share, case.peer_share))
        for start in range(0, total, _REPEATS_A_CELL):
            jobs.append((case.key, seed, start, min(start + _REPEATS_A_CELL, total), with_peer))
    cells = [Cell(partial(count_verdicts, *job), key=["power", *job]) for job in jobs]
    outcomes = run_cells(cells, executor=executor, workers=workers, folder=folder, progress=progress)

    counts: dict[str, Counter[str]] = {case.key: Counter() for case in chosen}
    findings: dict[str, Counter[str]] = {case.key: Counter() for case in chosen}
    errors = {}
    for (key, *_), outcome in zip(jobs, outcomes, strict=True):
        if outcome.status == "finished":
            counts[key].update(outcome.value["counts"])
            findings[key].update(outcome.value["findings"])
        else:
            errors[key] = str(outcome.error)
    rows = tuple(
        _row(case, counts[case.key], findings[case.key]) for case in chosen if case.key not in errors
    )
    seconds = sum(outcome.value["seconds"] for outcome in outcomes if outcome.status == "finished")
    return PowerStudy(rows, errors, ALPHA, STRICT_ALPHA, repeats, seed, round(seconds, 1))


def count_verdicts(key: str, seed: int, start: int, stop: int, with_peer: int) -> dict[str, Any]:
    """Some repeats of a case, each with its own seed. ArviZ sees those below `with_peer`."""
    began, case = time.process_time(), cases()[key]
    exact = posterior(case.target)
    counts: Counter[str] = Counter()
    findings: Counter[str] = Counter()
    for repeat in range(start, stop):
        drawn = case.simulate(exact, np.random.default_rng(derive_seed(seed, key, repeat)))
        flat, told = drawn if isinstance(drawn, tuple) else (drawn, {})
        draws = exact.layout.split(flat)
        result = check(draws, exact, ALPHA, **told)
        counts.update(["repeats", result.verdict])
        if result.verdict == "fail":
            findings[result.findings[0].message] += 1
            if case.expect == "no fail":
                counts["strict"] += check(draws, exact, STRICT_ALPHA, **told).verdict == "fail"
        with warnings.catch_warnings(action="ignore"):  # the peers warn of degenerate draws
            if with_peer:
                counts.update(rtol=int(rtol_check(flat, exact)), rtol_repeats=1)
            if repeat < with_peer:
                counts.update(arviz=int(arviz_recipe(flat, exact, ALPHA)), arviz_repeats=1)
    return {"counts": dict(counts), "findings": dict(findings), "seconds": time.process_time() - began}


def _chosen(phrases: list[str]) -> list[Case]:
    if unknown := [phrase for phrase in phrases if not any(phrase in key for key in cases())]:
        groups = list(dict.fromkeys(case.group for case in cases().values()))
        raise ValueError(f"no case of the study matches {unknown}; its groups are {groups}")
    return [case for key, case in cases().items() if not phrases or any(phrase in key for phrase in phrases)]


def _row(case: Case, counts: Counter[str], findings: Counter[str]) -> PowerRow:
    def rate(name: str) -> Rate:
        return Rate.of(counts[name], counts["repeats"])

    return PowerRow(
        case.group,
        case.name,
        case.expect,
        fail=rate("fail"),
        inconclusive=rate("inconclusive"),
        strict_fail=rate("strict"),
        arviz=Rate.of(counts["arviz"], counts["arviz_repeats"]),
        rtol=Rate.of(counts["rtol"], counts["rtol_repeats"]),
        finding=findings.most_common(1)[0][0] if findings else None,
    )
