from contextlib import contextmanager

import pytest
import stand_in
import torch

from graphgym_ext.runner import cohorts


@pytest.fixture(params=["stand-in", *["real"] * torch.cuda.is_available()])
def any_card(request, card):
    """Like `card`, and also a real GPU if there is one."""

    @contextmanager
    def real(**_):
        yield

    return card if request.param == "stand-in" else real


@pytest.fixture
def card():
    """Enters the stand-in, and fails the test if a card's rules were broken."""

    @contextmanager
    def card(problems=(), **options):
        cohorts._on_device.clear()
        with stand_in.cuda(**options) as machine:
            try:
                yield machine
            finally:
                cohorts._on_device.clear()
        assert not {found for found in machine.problems if not any(p in found for p in problems)}

    return card


@pytest.fixture
def same_curves(curves):
    """Compares two lists of results in single precision. Rankings may flip on a tie."""

    def same_curves(found, expected, tolerance=2e-3):
        by_id = {result.record.id: result for result in expected}
        assert sorted(by_id) == sorted(result.record.id for result in found)
        for result in found:
            ours, theirs = (
                {
                    name: value
                    for name, value in curves(r).items()
                    if name.endswith(("loss", "lr", "epoch"))
                }
                for r in (result, by_id[result.record.id])
            )
            torch.testing.assert_close(ours, theirs, rtol=tolerance, atol=tolerance / 10)

    return same_curves
