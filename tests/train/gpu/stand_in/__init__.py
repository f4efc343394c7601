"""A stand-in for CUDA, in which tensors hold CPU values but keep a card's rules.

It models what makes code fail on a card: devices that do not mix, streams that race, captures that
cannot wait for the host or outlive what they read, a caching allocator with private pools, sums in
any order, and forks after CUDA has started. It knows nothing of speed or of fragmentation.

    with stand_in.cuda(memory=2**24) as machine:
        ...
    assert not machine.problems
"""

from stand_in.api import cuda

__all__ = ["cuda"]
