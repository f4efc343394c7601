"""Each Triton kernel against its reference: in the interpreter, or on a GPU if there is one."""

import os
import subprocess
import sys

import pytest
import torch
from torch import randn

from graphgym_ext.ops import fused, references

pytest.importorskip("triton")
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def other_sample(name):
    """Returns a second sample: one run or unshared matrices, sizes of one, and other settings."""
    tensors, numbers = fused.KERNELS[name].sample()
    lone = [tensor[1:].clone() for tensor in tensors]
    if name == "sparse_product":
        scale = torch.tensor([[1.0], [-3.0]])
        matrices = [t * scale if t.is_floating_point() else t for t in tensors[1:]]
        return [randn(2, 130, 9).mT, *matrices], []
    if name == "deep_hops":
        return [randn(1, 8, 17), randn(1, 1, 18), *lone[2:]], [18, 1]
    if name == "adam":
        return lone, [*numbers[:3], 1]
    if name == "norm_relu":
        rows = 2100  # More than one block for each part of the sums.
        inputs = [randn(1, rows, 33), randn(1, 33), randn(1, 33), torch.ones(1, rows)]
        return [*inputs, randn(1, 33), randn(1, 33), *lone[6:]], [1e-3, 0.5, 0]
    if name == "sinkhorn_pool":
        return [randn(1, 40, 17), randn(1, 17, 17), lone[2]], [0.01, 1, 1]
    if name == "unit_attention":
        return [randn(1, 1, 1, 51)], [1]
    return lone, numbers


@pytest.mark.parametrize("second", [False, True])
@pytest.mark.parametrize("name", fused.KERNELS)
def test_outputs_and_gradients_equal_the_reference(name, second):
    torch.manual_seed(1)
    kernel = fused.KERNELS[name]
    assert kernel.agrees(*(other_sample(name) if second else kernel.sample()), DEVICE, 1e-4)


def test_the_check_can_fail(monkeypatch):
    wrong = fused.Kernel(
        "lift", lambda *t: [references.lift.reference(*t)[0] + 0.1], references.lift.sample
    )
    assert references.lift.verdict(DEVICE) == "triton"
    monkeypatch.setitem(fused.KERNELS, "lift", wrong)
    assert wrong.verdict(DEVICE) == "it gave a wrong result"


# Compiles each launch with the types and the constants that Triton would give it.
COMPILE = """
import sys, torch, triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from graphgym_ext.ops import fused, references
sys.path.insert(0, sys.argv[1])
from test_kernels import other_sample

TYPES = {torch.float32: "*fp32", torch.int64: "*i64", torch.int32: "*i32"}
TYPES |= {float: "fp32", int: "i32"}
compiled = set()

def launcher(kernel, grid):
    def launch(*args, num_warps=4, **kwargs):
        given, types, constants = dict(zip(kernel.arg_names, args)) | kwargs, {}, {}
        for param in kernel.params:
            value = given[param.name]
            if param.is_constexpr or value is None or (type(value) is int and value == 1):
                types[param.name], constants[param.name] = "constexpr", value
            else:
                types[param.name] = TYPES[getattr(value, "dtype", type(value))]
        source, options = ASTSource(kernel, types, constants), {"num_warps": num_warps}
        binary = triton.compile(source, GPUTarget("cuda", 90, 32), options)
        assert binary.asm["cubin"] and binary.metadata.shared <= 227 * 1024
        compiled.add(kernel)
    return launch

triton.JITFunction.__getitem__ = launcher
for name in sys.argv[2:]:
    kernel = fused.KERNELS[name]
    for tensors, numbers in (kernel.sample(), other_sample(name)):
        outs = kernel.launch(tensors, numbers)
        if kernel.inputs:
            kernel.launch([*tensors, *outs, *outs[: kernel.outputs]], numbers, back=True)
assert len(compiled) >= len(sys.argv[2:])
"""


@pytest.mark.parametrize("half", [0, 1])
def test_they_compile_for_an_h100(half, tmp_path):
    env = {key: value for key, value in os.environ.items() if key != "TRITON_INTERPRET"}
    program = [
        sys.executable,
        "-c",
        COMPILE,
        os.path.dirname(__file__),
        *list(fused.KERNELS)[half::2],
    ]
    done = subprocess.run(
        program, env=env | {"TRITON_CACHE_DIR": str(tmp_path)}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]
