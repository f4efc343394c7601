"""Cosines, Sinkhorn's rounds and pooling, with one program for each graph.

A round adds a number to each column of the scores, so only those numbers are kept. The cosines are
computed again in each pass over the graph's nodes, which by then lie in the cache.
"""

import triton
import triton.language as tl
from torch import Tensor

from graphgym_ext.ops.kernels import by_run, tile

_NODES = 32


@triton.jit
def _inverse_norm(rows):
    squares = tl.sum(rows * rows, 1)
    return tl.where(squares < 1e-20, 0.0, 1 / tl.sqrt(tl.maximum(squares, 1e-20)))


@triton.jit
def _scores(x, targets, first, last, width, NODES: tl.constexpr, F: tl.constexpr):
    """Returns a block of nodes, their features, their inverse norms and their scores."""
    node, feature = (first + tl.arange(0, NODES))[:, None], tl.arange(0, F)[None, :]
    rows = tl.load(x + node * width + feature, (node < last) & (feature < width), 0.0)
    inverse = _inverse_norm(rows)[:, None]
    return node, rows, inverse, tl.dot(rows, tl.trans(targets), input_precision="ieee") * inverse


@triton.jit
def _log_shares(scores, shift, valid):
    scores = tl.where(valid, scores + shift[None, :], -1e30)
    scores -= tl.max(scores, 1)[:, None]
    return tl.where(valid, scores - tl.log(tl.sum(tl.exp(scores), 1))[:, None], -1e30)


@triton.jit
def _pool(
    x, prototypes, prototypes_step, ptr, ptr_step, s, mass, z, log_masses,
    nodes, width, units, temperature, tau,
    ROUNDS: tl.constexpr, NODES: tl.constexpr, K: tl.constexpr, F: tl.constexpr,
):  # fmt: skip
    run = tl.program_id(1).to(tl.int64)
    graph, ptr = (
        run * tl.num_programs(0) + tl.program_id(0),
        ptr + run * ptr_step + tl.program_id(0),
    )
    begin, last = tl.load(ptr), tl.load(ptr + 1)
    unit, feature = tl.arange(0, K), tl.arange(0, F)[None, :]
    cell, in_unit = unit[:, None] * width + feature, (unit[:, None] < units) & (feature < width)
    targets = tl.load(prototypes + run * prototypes_step + cell, in_unit, 0.0)
    targets *= _inverse_norm(targets)[:, None] / temperature
    x, valid, shift = x + run * nodes * width, (unit < units)[None, :], tl.zeros([K], tl.float32)
    for round in range(ROUNDS):
        # At a low temperature a whole column underflows, so it is summed around its peak.
        peak, total, first = tl.full([K], -1e30, tl.float32), tl.zeros([K], tl.float32), begin
        while first < last:
            node, rows, _, scores = _scores(x, targets, first, last, width, NODES, F)
            shares = tl.where(node < last, _log_shares(scores, shift, valid), -1e30)
            higher = tl.maximum(peak, tl.max(shares, 0))
            total = total * tl.exp(peak - higher) + tl.sum(tl.exp(shares - higher[None, :]), 0)
            peak, first = higher, first + NODES
        log_mass = tl.where((unit < units) & (begin < last), peak + tl.log(total + 1e-30), 0.0)
        tl.store(log_masses + (graph * ROUNDS + round) * units + unit, log_mass, unit < units)
        shift -= tau * log_mass
    pooled, total, first = tl.zeros([K, F], tl.float32), tl.zeros([K], tl.float32), begin
    while first < last:
        node, rows, _, scores = _scores(x, targets, first, last, width, NODES, F)
        shares = tl.where(node < last, tl.exp(_log_shares(scores, shift, valid)), 0.0)
        tl.store(s + (run * nodes + node) * units + unit[None, :], shares, (node < last) & valid)
        pooled += tl.dot(tl.trans(shares), rows, input_precision="ieee")
        total, first = total + tl.sum(shares, 0), first + NODES
    tl.store(mass + graph * units + unit, total, unit < units)
    tl.store(z + graph * units * width + cell, pooled, in_unit)


@triton.jit
def _round_back(scores, real, valid, log_masses, shift_grads, round, tau, T: tl.constexpr):
    """Returns what one round passes back to the scores, from the gradient of the next shift."""
    index = tl.arange(0, T)[:, None]
    shares = _log_shares(scores, -tau * tl.sum(tl.where(index < round, log_masses, 0.0), 0), valid)
    log_mass = tl.sum(tl.where(index == round, log_masses, 0.0), 0)[None, :]
    later = tl.sum(tl.where(index == round, shift_grads, 0.0), 0)[None, :]
    grad = -tau * later * tl.exp(tl.where(real, shares - log_mass, -1e30))
    return grad - tl.exp(shares) * tl.sum(grad, 1)[:, None]


@triton.jit
def _last_back(s, grad_s, place, real, rows, grad_mass, grad_z):
    """Returns the assignment, and what its softmax passes back to the scores."""
    shares = tl.load(s + place, real, 0.0)
    grad = tl.load(grad_s + place, real, 0.0) + grad_mass[None, :]
    grad += tl.dot(rows, tl.trans(grad_z), input_precision="ieee")
    return shares, shares * (grad - tl.sum(shares * grad, 1)[:, None])


@triton.jit
def _pool_back(
    x, prototypes, prototypes_step, ptr, ptr_step, s, log_masses, grad_s, grad_mass, grad_z,
    grad_x, grad_prototypes, nodes, width, units, temperature, tau,
    ROUNDS: tl.constexpr, NODES: tl.constexpr, K: tl.constexpr, F: tl.constexpr, T: tl.constexpr,
):  # fmt: skip
    run = tl.program_id(1).to(tl.int64)
    graph, ptr = (
        run * tl.num_programs(0) + tl.program_id(0),
        ptr + run * ptr_step + tl.program_id(0),
    )
    begin, last = tl.load(ptr), tl.load(ptr + 1)
    unit, feature, index = tl.arange(0, K), tl.arange(0, F)[None, :], tl.arange(0, T)[:, None]
    cell, in_unit = unit[:, None] * width + feature, (unit[:, None] < units) & (feature < width)
    raw = tl.load(prototypes + run * prototypes_step + cell, in_unit, 0.0)
    length = _inverse_norm(raw)[:, None]
    targets, valid = raw * (length / temperature), (unit < units)[None, :]
    x, grad_x = x + run * nodes * width, grad_x + run * nodes * width
    of_mass = tl.load(grad_mass + graph * units + unit, unit < units, 0.0)
    of_z = tl.load(grad_z + graph * units * width + cell, in_unit, 0.0)
    logs = tl.load(
        log_masses + (graph * ROUNDS + index) * units + unit[None, :], (index < ROUNDS) & valid, 0.0
    )

    # Row t of `shift_grads` is the gradient of the shift that round t leaves.
    total, shift_grads, first = tl.zeros([K], tl.float32), tl.zeros([T, K], tl.float32), begin
    while first < last:
        node, rows, inverse, scores = _scores(x, targets, first, last, width, NODES, F)
        place, real = (run * nodes + node) * units + unit[None, :], (node < last) & valid
        shares, grad = _last_back(s, grad_s, place, real, rows, of_mass, of_z)
        total, first = total + tl.sum(grad, 0), first + NODES
    for back in range(ROUNDS):
        round = ROUNDS - 1 - back
        shift_grads, first = tl.where(index == round, total[None, :], shift_grads), begin
        while (first < last) & (round > 0):
            node, rows, inverse, scores = _scores(x, targets, first, last, width, NODES, F)
            grad = _round_back(
                scores, (node < last) & valid, valid, logs, shift_grads, round, tau, T
            )
            total, first = total + tl.sum(grad, 0), first + NODES

    of_targets, first = tl.zeros([K, F], tl.float32), begin
    while first < last:
        node, rows, inverse, scores = _scores(x, targets, first, last, width, NODES, F)
        place, real = (run * nodes + node) * units + unit[None, :], (node < last) & valid
        shares, grad = _last_back(s, grad_s, place, real, rows, of_mass, of_z)
        for earlier in range(ROUNDS):
            grad += _round_back(scores, real, valid, logs, shift_grads, earlier, tau, T)
        result = tl.dot(shares, of_z, input_precision="ieee")
        result += tl.dot(grad * inverse, targets, input_precision="ieee")
        result -= rows * (inverse * inverse * tl.sum(grad * scores, 1)[:, None])
        tl.store(grad_x + node * width + feature, result, (node < last) & (feature < width))
        of_targets += tl.dot(tl.trans(grad * inverse), rows, input_precision="ieee")
        first += NODES
    along = raw * (length * length * tl.sum(of_targets * raw, 1)[:, None])
    result = (of_targets - along) * (length / temperature)
    tl.store(grad_prototypes + graph * units * width + cell, result, in_unit)


def _settings(
    x: Tensor, prototypes: Tensor, temperature: float, tau: float, rounds: float
) -> tuple:
    (nodes, width), units = x.shape[1:], prototypes.size(1)
    return nodes, width, units, temperature, tau, int(rounds), _NODES, tile(units), tile(width)


def forward(
    x: Tensor, prototypes: Tensor, ptr: Tensor, temperature: float, tau: float, rounds: float
) -> list[Tensor]:
    (runs, nodes, width), units, graphs = x.shape, prototypes.size(1), ptr.size(1) - 1
    shapes = ((nodes, units), (graphs, units), (graphs, units, width), (graphs, int(rounds), units))
    outs = [x.new_empty(runs, *shape) for shape in shapes]
    settings = _settings(x, prototypes, temperature, tau, rounds)
    _pool[graphs, runs](x.contiguous(), *by_run(prototypes), *by_run(ptr), *outs, *settings)
    return outs


def backward(x: Tensor, prototypes: Tensor, ptr: Tensor, *rest: Tensor) -> list[Tensor]:
    (s, _, z, log_masses), grads, numbers = rest[:4], rest[4:7], list(map(float, rest[7:]))
    grad_x, parts = x.new_empty(x.shape), z.new_empty(z.shape)
    _pool_back[z.size(1), len(x)](
        *(x.contiguous(), *by_run(prototypes), *by_run(ptr), s, log_masses),
        *(grad.contiguous() for grad in grads),
        *(grad_x, parts, *_settings(x, prototypes, *numbers)),
        T=triton.next_power_of_2(max(2, int(numbers[2]))),
    )
    return [grad_x, parts.sum(1)]
