"""Look for the bugs that samplers ship, on targets whose posteriors are known exactly."""

import math
import sys
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from truepost.api.reruns import check_with_reruns
from truepost.api.targets import target as to_target
from truepost.api.targets import targets as target_names
from truepost.arrays import as_floats, require_alpha, require_counts
from truepost.auditing.cells import Kernel
from truepost.auditing.named import MASTERABLE
from truepost.auditing.reproduce import ALPHA, CHAINS, DRAWS, TRANSITIONS, reproduction
from truepost.auditing.search import default_step_sizes, search
from truepost.auditing.target import AuditTarget
from truepost.auditing.verdict import judge
from truepost.models.regression import Regression
from truepost.models.trajectory import Trajectory
from truepost.progress import progress_line
from truepost.results import Coverage, Finding, Result, Run
from truepost.sampling.methods import Sampler, compile_sampler, sampler_name
from truepost.sampling.target import Request
from truepost.sampling.user import function_name

TargetLike = str | AuditTarget | Regression | Trajectory


def audit(
    *,
    kernel: Kernel | None = None,
    sampler: Sampler | None = None,
    seed: int = 1,
    alpha: float = ALPHA,
    targets: TargetLike | Iterable[TargetLike] | None = None,
    step_sizes: float | Sequence[float] | None = None,
    transitions: int | None = None,
    chains: int | None = None,
    draws: int | None = None,
    progress: bool | None = None,
) -> Result:
    """Whether a Markov kernel, or a whole sampler, is right. It stops at the first proof that it is not.

    Args:
        kernel: `kernel(target, positions, step_size, rng) -> positions`, both of shape (n, dim). It moves
            each row by one transition, independently of the other rows. The rows are exact draws.
        sampler: In place of a kernel, `sampler(logp, grad, start, draws, rng) -> (draws, dim)`, which runs
            one chain from a cold start and leaves out its warm-up; or a method's name, as for `validate`.
        seed: Fixes the audit, if `rng` is the only randomness that the kernel or the sampler uses.
        alpha: A right kernel or sampler fails the whole audit at most this often.
        targets: Names from `targets()`, targets or models. By default a kernel meets all the named
            targets, and a sampler those that a right NUTS can master.
        step_sizes: For a kernel, on every target. By default 0.2, 0.8, 1.6 and 3 times each target's scale.
        transitions: A kernel's budget; a million by default.
        chains: A sampler's independent chains; 4 by default.
        draws: In each chain of a sampler's first run on a target; 2,000 by default.
        progress: Whether to show progress on stderr. By default it does so on a terminal.
    """
    if (kernel is None) == (sampler is None):
        raise ValueError("audit takes kernel= or sampler=, one of the two")
    require_counts(seed=seed)
    require_alpha(alpha)
    progress = sys.stderr.isatty() if progress is None else progress
    if sampler is not None:
        if step_sizes is not None or transitions is not None:
            raise ValueError("step_sizes and transitions are for a kernel; a sampler takes chains and draws")
        first = Request(CHAINS if chains is None else chains, DRAWS if draws is None else draws, seed)
        require_counts(chains=first.chains, draws=first.draws)
        return _audit_sampler(sampler, _chosen(targets, MASTERABLE), first, float(alpha), progress)

    if chains is not None or draws is not None:
        raise ValueError("chains and draws are for a sampler; a kernel takes step_sizes and transitions")
    if not callable(kernel):
        raise ValueError(f"kernel must be a function (target, positions, step_size, rng); got {kernel!r}")
    transitions = TRANSITIONS if transitions is None else transitions
    require_counts(transitions=transitions)
    chosen, steps = _chosen(targets, target_names()), None if step_sizes is None else _positive(step_sizes)
    return _audit_kernel(kernel, chosen, steps, int(transitions), float(alpha), int(seed), progress)


def _audit_kernel(
    kernel: Kernel,
    targets: list[AuditTarget],
    step_sizes: list[float] | None,
    transitions: int,
    alpha: float,
    seed: int,
    progress: bool,
) -> Result:
    began, name = time.perf_counter(), function_name(kernel)
    steps = {target: step_sizes or default_step_sizes(target) for target in targets}
    with progress_line(transitions, "transitions", progress) as show:
        found = search(kernel, steps, transitions, alpha, np.random.default_rng(seed), show)
    result = judge(found)
    is_unproved = any(finding.kind == "unproved" for finding in result.findings)
    if result.verdict == "fail" or is_unproved:
        if cell := found.most_suspect if is_unproved else found.guilty:
            targets, step_sizes = [cell.arena.target], [cell.step_size]
        options = {"step_sizes": step_sizes, "transitions": transitions, "alpha": alpha, "seed": seed}
        call = reproduction("kernel", kernel, _names(targets), options)
        result = replace(result, findings=(replace(result.findings[0], reproduce=call),))
    run = Run(name, None, seed, sum(cell.calls for cell in found.cells), time.perf_counter() - began)
    return replace(result, name=name, subject="kernel", alpha=alpha, run=run)


def _audit_sampler(
    sampler: Sampler, targets: list[AuditTarget], first: Request, alpha: float, progress: bool
) -> Result:
    """Each of M targets is checked at √(α / M), and so fails a right sampler at most α / M of the time."""
    name, share = sampler_name(sampler), alpha / len(targets)
    options = {"chains": first.chains, "draws": first.draws, "alpha": share, "seed": first.seed}
    parts: list[Result] = []
    findings: list[Finding] = []
    for number, target in enumerate(targets, 1):
        if progress:
            print(f"[{number}/{len(targets)}] {target.name!r}", file=sys.stderr, flush=True)
        runner = compile_sampler(target, sampler)
        part = check_with_reruns(runner, target.exact, first, sampler=name, alpha=math.sqrt(share))
        parts.append(replace(part, name=target.name))
        call = reproduction("sampler", sampler, _names([target]), options)
        findings[:0] = [  # a failure is the last to be found, and the first to be shown
            replace(finding, message=f"{target.name}: {finding}", reproduce=None if index else call)
            for index, finding in enumerate(part.findings)
        ]
        if part.verdict == "fail":
            break

    runs = [part.run for part in parts if part.run]
    run = Run(name, None, int(first.seed), sum(r.rounds for r in runs), sum(r.seconds for r in runs))
    coverage = Coverage(
        tuple(part.name for part in parts if part.verdict != "inconclusive"),
        tested=("the draws from a cold start",),
        untested=("smaller faults of the kernel, which the kernel audit finds",),
    )
    result = Result("pass", tuple(findings), alpha=alpha, name=name, run=run, subject="sampler")
    result = replace(result, tolerance=parts[0].tolerance, parts=tuple(parts), coverage=coverage)
    if parts[-1].verdict == "fail":
        return replace(result, verdict="fail", summary=f"Its draws contradict the target {parts[-1].name}.")
    if unsettled := ", ".join(part.name for part in parts if part.verdict == "inconclusive"):
        return replace(result, verdict="inconclusive", summary=f"It has no verdict on {unsettled}.")
    return replace(result, bound=max(part.bound or 0.0 for part in parts))


def _chosen(targets: TargetLike | Iterable[TargetLike] | None, default: Sequence[str]) -> list[AuditTarget]:
    if targets is None:
        targets = default
    listed = [targets] if isinstance(targets, str) or not isinstance(targets, Iterable) else list(targets)
    if not listed:
        raise ValueError("targets is empty")
    return list(dict.fromkeys(t if isinstance(t, AuditTarget) else to_target(t) for t in listed))


def _names(targets: list[AuditTarget]) -> list[str | None] | None:
    """None for all the named targets; and in a list, for a target of the user's own."""
    names = [t.name if t.name in target_names() and t is to_target(t.name) else None for t in targets]
    return None if tuple(names) == target_names() else names


def _positive(step_sizes: float | Sequence[float]) -> list[float]:
    steps = as_floats("step_sizes", step_sizes)
    if steps.ndim > 1 or steps.size == 0 or steps.min() <= 0:
        raise ValueError(f"step_sizes must be a list of positive numbers; got {step_sizes!r}")
    return np.unique(steps).tolist()
