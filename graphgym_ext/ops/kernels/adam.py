"""One pass of Adam or AdamW over a range of weights, with a rate and a decay for each run."""

import math

import triton
import triton.language as tl
from torch import Tensor

_BLOCK = 1024


@triton.jit
def _step(
    params, grads, means, squares, stride, rates, decays, steps, count,
    beta1, beta2, rest1, rest2, log1, log2, eps, DECOUPLED: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    run, column = tl.program_id(1).to(tl.int64), tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    place, inside = run * stride + column, column < count
    rate, decay, step = tl.load(rates + run), tl.load(decays + run), tl.load(steps + run)
    param, grad = tl.load(params + place, inside, 0.0), tl.load(grads + place, inside, 0.0)
    if DECOUPLED:
        param *= 1 - rate * decay
    else:
        grad += decay * param
    mean = beta1 * tl.load(means + place, inside, 0.0) + rest1 * grad
    square = beta2 * tl.load(squares + place, inside, 0.0) + rest2 * grad * grad
    # In single precision, 1 - beta ** step would keep only four digits at the first steps.
    first = (1 - tl.exp(step.to(tl.float64) * log1)).to(tl.float32)
    root = tl.sqrt((1 - tl.exp(step.to(tl.float64) * log2)).to(tl.float32))
    tl.store(
        params + place, param - rate * root / first * mean / (tl.sqrt(square) + eps * root), inside
    )
    tl.store(means + place, mean, inside)
    tl.store(squares + place, square, inside)


def forward(
    params: Tensor,
    grad: Tensor,
    mean: Tensor,
    square: Tensor,
    rate: Tensor,
    decay: Tensor,
    step: Tensor,
    beta1: float,
    beta2: float,
    eps: float,
    decoupled: float,
) -> list[Tensor]:
    runs, count = params.shape
    assert params.stride() == grad.stride() == mean.stride() == square.stride()
    _step[triton.cdiv(count, _BLOCK), runs](
        *(params, grad, mean, square, params.stride(0), rate, decay, step, count),
        *(beta1, beta2, 1 - beta1, 1 - beta2, math.log(beta1), math.log(beta2), eps),
        DECOUPLED=bool(decoupled),
        BLOCK=_BLOCK,
    )
    return []
