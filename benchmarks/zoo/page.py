"""The study's page, from the measurements that were kept."""

import numpy as np

from truepost.markup import Code, Heading, Markdown, Paragraph, TextTable
from truepost.report.folder import write_page
from truepost.report.page import Page
from truepost.results.versions import installed_versions
from zoo import BUGS, RIGHT, Specimen

DESIGN = """
Each bug is a few lines in a right, vectorised NumPy kernel ([the code](../../benchmarks/zoo)). Those marked
*held out* were written with the rest, and first run after the audit's method was fixed. Each test is set to a
false-alarm rate of 1e-4.

- **audit** is `truepost.audit(kernel=...)` at its defaults. The table gives the seeds on which it failed the
  bug, and the most CPU seconds and transitions that a catch took, imports not included.
- **validate** runs the kernel on the catalogue's default twins, but for gas and radon. A right HMC first
  finds the posterior and a diagonal scale, in 300 transitions, and 100 more tune the kernel's step size. A
  run starts at 4 × 1,000 draws and may grow to 16,000. On the four trajectories it may grow to 4,000, or
  not at all for slice and Gibbs, whose sweep takes hundreds of densities.
- **ArviZ** is every mean and sd against `mcse`, with a Bonferroni cut, on the same twins, in runs with an
  R-hat below 1.05. It gets enough chains of 1,000 draws to spend at least the gradients that the audit spent
  on its first seed, and never fewer than 4. For a kernel without gradients, densities count.

The last two ran on one seed, and the table names the first model on which they caught the bug. A failure on
the model where the right kernel fails too is no catch.
"""
ALARMS = """
Right kernels, audited at `alpha=0.05`. One cell is the funnel at a step size of 0.8, for 5,000 transitions;
nine targets get 30,000. The slice and Gibbs kernels scan their coordinates in order, and the rotation is a
fixed turn of the whitened point, so these three are not reversible.
"""
LIBRARIES = """
Through the adapters in [examples](../../examples), on one seed. The kernels met the first nine targets:
the JAX ones for a million transitions, and PyMC's for 100,000 at step sizes of 0.3 and 1.2. The whole
samplers ran at the defaults.
"""


def write(kept, seeds, alarm_runs, folder):
    runs = {bug: [kept[f"audit/{bug}/{seed}"] for seed in seeds] for bug in BUGS}
    catches = {bug: [run for run in runs[bug] if run["verdict"] == "fail"] for bug in BUGS}
    rivals = {s: kept[f"rivals/{s}"] for s in BUGS + RIGHT}

    def caught_on(bug, test):
        model = rivals[bug][test]
        return None if model == rivals[Specimen(bug.family)][test] else model

    tests = {
        f"audit, on each of {len(seeds)} seeds": {bug: len(catches[bug]) == len(seeds) for bug in BUGS},
        "audit, on the first seed": {bug: runs[bug][0]["verdict"] == "fail" for bug in BUGS},
        "validate over the catalogue": {bug: bool(caught_on(bug, "validate")) for bug in BUGS},
        "the ArviZ recipe": {bug: bool(caught_on(bug, "recipe")) for bug in BUGS},
    }
    totals = [
        (name, _share([*caught.values()]), _share([caught[bug] for bug in caught if bug.held_out]))
        for name, caught in tests.items()
    ]
    seconds = [run["seconds"] for bug in BUGS for run in catches[bug]]
    missed = [str(bug) for bug in BUGS if not (catches[bug] or any(t.get(bug) for t in tests.values()))]

    def bug_row(bug):
        note = bug.report or "held out" * bug.held_out
        return (
            f"{bug} ({note})" if note else bug,
            *(caught_on(bug, test) or "-" for test in ("validate", "recipe")),
            f"{len(catches[bug])} of {len(seeds)}",
            f"{max(run['seconds'] for run in catches[bug]):.2f}" if catches[bug] else "-",
            f"{max(run['transitions'] for run in catches[bug]):,}" if catches[bug] else "-",
            f"{runs[bug][0]['gradients']:,}",
        )

    def right_row(kernel):
        run, rival = kept[f"audit/{kernel}/{seeds[0]}"], rivals[kernel]
        undecided = f"inconclusive on {rival['unsettled']}" if rival["unsettled"] else "pass"
        validated = f"fails {rival['validate']}" if rival["validate"] else undecided
        recipe = f"alarm on {rival['recipe']}" if rival["recipe"] else "no alarm"
        return kernel.family, validated, recipe, run["verdict"], f"{run['seconds']:.1f}"

    def under(prefix):
        return {key.removeprefix(prefix): value for key, value in kept.items() if key.startswith(prefix)}

    alarms = [
        (name, *(f"{kept[f'alarms/{design}/{name}']} of {count}" for design, count in alarm_runs.items()))
        for name in under(f"alarms/{next(iter(alarm_runs))}/")
    ]
    libraries = [(name, row["verdict"], row["said"]) for name, row in under("libraries/").items()]
    elements = [
        TextTable(("caught by", "bugs", "held-out bugs"), totals),
        Paragraph(
            f"A catch took the audit {np.median(seconds):.2f} CPU seconds at the median, and "
            f"{max(seconds):.1f} at most. Nothing caught: {'; '.join(missed) or 'none'}."
        ),
        Heading("Planted bugs"),
        Markdown(DESIGN),
        TextTable(
            ("bug", "validate", "ArviZ", "audit", "seconds", "transitions", "gradients"),
            [*map(bug_row, BUGS)],
            3,
        ),
        Heading("The kernels without their bugs"),
        TextTable(
            ("kernel", "validate", "ArviZ", "audit", "seconds"),
            [*map(right_row, RIGHT)],
            4,
        ),
        Heading("False alarms"),
        Markdown(ALARMS),
        TextTable(("kernel", *alarm_runs), alarms),
        Heading("Real samplers"),
        Markdown(LIBRARIES),
        TextTable(("sampler", "verdict", "what the audit said"), libraries, 3),
        Heading("To reproduce"),
        Code("python benchmarks/audit.py", "sh"),
        Paragraph(f"Versions: {', '.join(' '.join(pair) for pair in installed_versions().items())}."),
    ]
    return write_page(Page("The audit against planted bugs", elements), folder)


def _share(caught):
    return f"{sum(caught)} of {len(caught)}"
