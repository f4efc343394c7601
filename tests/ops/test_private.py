"""A new torch may rename or change any of these without notice."""

import re
from pathlib import Path

import pytest
import torch

from graphgym_ext.ops import private


def test_no_other_module_uses_a_private_name_of_torch():
    home = Path(private.__file__)
    others = [path for path in home.parents[1].rglob("*.py") if path != home]
    assert [p.name for p in others if re.search(r"\btorch(\.\w+)*\._[a-zA-Z]", p.read_text())] == []


def test_is_vmapped():
    seen = []
    torch.vmap(lambda x: seen.append(private.is_vmapped(x)) or x)(torch.ones(2))
    assert seen == [True] and not private.is_vmapped(torch.ones(2))


def test_byte_products():
    left, right = torch.randint(-9, 9, (2, 24, 24), dtype=torch.int8)
    assert torch.equal(private.int8_product(left, right), left.int() @ right.int())
    assert isinstance(private.multiplies_bytes(), bool)


@pytest.mark.parametrize(
    ("name", "public"), [("adam", torch.optim.Adam), ("adamW", torch.optim.AdamW)]
)
def test_fused_steps(name, public):
    ours, grad = torch.randn(2, 9)
    theirs = ours.clone().requires_grad_()
    theirs.grad = grad.clone()
    public([theirs], lr=0.1, weight_decay=0.5).step()
    state = [torch.zeros(9)], [torch.zeros(9)], [], [torch.tensor(1.0)]
    options = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "amsgrad": False, "maximize": False}
    private.FUSED_STEPS[name]([ours], [grad], *state, lr=0.1, weight_decay=0.5, **options)
    torch.testing.assert_close(ours, theirs.detach())


def test_sampled_product():
    left, right = torch.randn(2, 3, 4)
    row, col, start = torch.tensor([[0, 1, 1], [2, 0, 1], [0, 1, 3]])
    found = private.sampled_product(left, right, col, start, row, 0)
    torch.testing.assert_close(found, (left @ right.T)[row, col])


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
def test_onednn_addmm():
    bias, left, right = torch.randn(5), torch.randn(3, 4), torch.randn(4, 5)
    torch.testing.assert_close(private.onednn_addmm(bias, left, right), bias + left @ right)


def test_hooks():
    module = torch.nn.ReLU()
    module.register_forward_pre_hook(min)
    module.register_forward_hook(max)
    module.register_full_backward_hook(sum)
    assert private.hooks(module) == [min, max, sum]


def test_is_view():
    x = torch.ones(2)
    assert private.is_view(x[:1]) and not private.is_view(x + 1)


def test_edits():
    x = torch.ones(2)
    before = private.edits(x)
    x[:1].mul_(2)
    assert private.edits(x) == before + 1


def test_a_dispatch_mode_sees_operators_and_their_parts():
    seen = []

    class Spy(private.DispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            kernel, schema = private.operator_parts(func)
            seen.append(schema.is_mutable)
            return kernel(*private.tree_map_only(float, abs, args))

    x = torch.ones(1)
    with Spy():
        x.mul(-2.0).add_(x)
        out = x.mul(-3.0)
    assert (seen, out.item()) == ([False, True, False], 3)


def test_unwrapped_shows_all_runs_and_their_need_of_a_gradient():
    seen, x = [], torch.ones(2, 3, requires_grad=True)
    torch.vmap(lambda row: seen.append(private.unwrapped(row)) or row)(x)
    assert seen[0].shape == (2, 3) and seen[0].requires_grad


def test_outside_transforms_random_numbers_are_allowed_under_vmap():
    def draw(row):
        with private.outside_transforms():
            noise = torch.rand(3)
        return row + noise

    first, second = torch.vmap(draw)(torch.zeros(2, 3))
    assert torch.equal(first, second) and first.any()


def test_index_put_and_tree_leaves():
    x = private.INDEX_PUT(torch.zeros(2), [torch.tensor([1])], torch.ones(1))
    assert private.tree_leaves({"a": [x.tolist(), (2,)]}) == [0, 1, 2]
