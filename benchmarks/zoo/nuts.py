"""Multinomial NUTS with Stan's three U-turn checks, on many rows at once. `bug` names a fault to plant."""

from typing import NamedTuple

import numpy as np

MAX_DEPTH = 10


class Point(NamedTuple):
    x: np.ndarray
    p: np.ndarray
    g: np.ndarray


class Tree(NamedTuple):
    first_p: np.ndarray
    last: Point
    rho: np.ndarray  # the sum of the momenta
    log_weight: np.ndarray
    proposal: np.ndarray
    ok: np.ndarray


def pick(rows, a, b):
    return np.where(rows[:, None], a, b)


def nuts(target, x, step, rng, bug=None):
    n = len(x)
    p = rng.standard_normal(x.shape)
    energy = (p * p).sum(1) / 2 - target.logp(x)
    # The ends of each row's trajectory: [0] is the backward one, and [1] the forward one.
    ends = Point(*(np.stack([value, value]) for value in (x, p, target.grad(x))))
    start_p, rho, log_weight, chosen = p, p.copy(), np.zeros(n), x.copy()
    if bug == "the start has no weight":
        log_weight -= np.inf
    accepted, leaves = np.zeros(n), np.zeros(n)

    def apart(first_p, last_p, rho):
        if bug == "the U-turn check looks at one end":
            return (last_p * rho).sum(1) > 0
        return ((first_p * rho).sum(1) > 0) & ((last_p * rho).sum(1) > 0)

    def no_u_turn(first_p, inner_p, rho, new):
        ok = apart(first_p, new.last.p, rho + new.rho) & apart(first_p, new.first_p, rho + new.first_p)
        if bug == "one of the two checks across subtrees is missing":
            return ok
        return ok & apart(inner_p, new.last.p, new.rho + inner_p)

    def build(edge, depth, h, rows):
        if depth == 0:
            half = edge.p + h / 2 * edge.g
            x = edge.x + h * half
            g = target.grad(x)
            p = half + h / 2 * g
            gain = energy[rows] - (p * p).sum(1) / 2 + target.logp(x)
            gain[np.isnan(gain)] = 0 if bug == "a NaN energy error counts as zero" else -np.inf
            accepted[rows] += np.exp(np.minimum(gain, 0))
            leaves[rows] += 1
            ok = gain > -1000
            if bug == "weights are capped at 1":
                gain = np.minimum(gain, 0)
            elif bug == "weights ignore the energy":
                gain = np.zeros_like(gain)
            first_p = edge.p if bug == "a subtree's boundary is the point before it" else p
            summed = half if bug == "rho sums the half-step momenta" else p
            return Tree(first_p, Point(x, p, g), summed, gain, x, ok)

        a = build(edge, depth - 1, h, rows)
        if not a.ok.any():
            return a
        b = build(a.last, depth - 1, h, rows)
        total = np.logaddexp(a.log_weight, b.log_weight)
        against = a.log_weight if bug == "subtrees favour their second half" else total
        take = np.log(rng.random(len(rows))) < b.log_weight - against
        ok = a.ok if bug == "a second half's U-turn is forgotten" else a.ok & b.ok
        if bug != "no U-turn check in subtrees":
            ok = ok & no_u_turn(a.first_p, a.last.p, a.rho, b)
        if bug == "a subtree's weight is its larger half's":
            total = np.maximum(a.log_weight, b.log_weight)
        return Tree(a.first_p, b.last, a.rho + b.rho, total, pick(take, b.proposal, a.proposal), ok)

    rows = np.arange(n)
    for depth in range(MAX_DEPTH):
        if depth == 0 or bug != "the direction is drawn once":
            sides = (rng.random(n) < 0.5).astype(int)
        side = sides[rows]
        edge = Point(*(values[side, rows] for values in ends))
        if bug == "the edge's gradient is the forward end's":
            edge = edge._replace(g=ends.g[1, rows])
        new = build(edge, depth, step * (2.0 * side[:, None] - 1), rows)

        take = np.log(rng.random(len(rows))) < new.log_weight - log_weight[rows]
        if bug != "a rejected subtree can give the draw":
            take &= new.ok
        chosen[rows[take]] = new.proposal[take]
        inner_p = start_p[rows] if bug == "stale edge momenta" else edge.p
        ok = new.ok & no_u_turn(ends.p[1 - side, rows], inner_p, rho[rows], new)
        if bug == "the total weight is not accumulated":
            log_weight[rows] = new.log_weight
        else:
            log_weight[rows] = np.logaddexp(log_weight[rows], new.log_weight)
        rho[rows] += new.rho
        for values, value in zip(ends, new.last, strict=True):
            values[side, rows] = value
        if not len(rows := rows[ok]):
            break
    return chosen, accepted / leaves
