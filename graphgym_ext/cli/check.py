"""See whether the fast paths agree with the plain one on this machine, and how fast they are."""

import argparse

from graphgym_ext.cli import FAILED_RUNS
from graphgym_ext.cli.startup import load_graphgym


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--accelerator", default="auto", help="cpu, cuda or cuda:N (default: a GPU if there is one)"
    )
    add("--seconds", type=float, default=1.0, help="how long each path is timed (default 1)")


def run(args: argparse.Namespace) -> int:
    load_graphgym()
    import torch

    from graphgym_ext.analysis import machine
    from graphgym_ext.study.local import devices
    from graphgym_ext.terminal import Bar, print_table

    device = torch.device(devices(args.accelerator, torch.cuda.device_count())[0])
    on_gpu = device.type == "cuda"
    if on_gpu:
        torch.cuda.set_device(device)
    print(f"{torch.cuda.get_device_name(device) if on_gpu else 'CPU'}, torch {torch.__version__}\n")

    rows, faults = [], []
    with Bar("Checking", len(machine.DESIGNS), "designs") as bar:
        for name in machine.DESIGNS:
            findings = list(machine.compare_paths(name, device, args.seconds))
            for found in findings:
                verdict = "agrees" if found.agrees else "FAILS" if found.error else "DIFFERS"
                speed = f"{findings[0].seconds / found.seconds:.1f}x"
                numbers = f"{found.gap:.2%}", f"{1000 * found.seconds:.2f}", speed
                rows.append((name, found.path, verdict, *(["-"] * 3 if found.error else numbers)))
                if not found.agrees:
                    faults.append(f"{name}, {found.path}: {found.error or 'its losses differ'}")
            bar.finish(1)
    print_table(["design", "path", "verdict", "gap", "ms a run's epoch", "speed-up"], rows, 3)
    print(
        "\nThe gap is the distance of the first losses from the plain path's on the CPU, as a "
        f"share of their fall. Up to {machine.TOLERANCE:.0%} is rounding."
    )
    if on_gpu:
        kernels = machine.kernel_verdicts(device)
        unused = {name: why for name, why in kernels.items() if why != "triton"}
        print(f"Triton kernels: {len(kernels) - len(unused)} of {len(kernels)} are right.")
        for name, why in unused.items():
            print(f"  PyTorch's operators replace {name}: {why}")
    missing = ",".join(machine.missing_extras())
    print(f'Missing extras: pip install ".[{missing}]"' if missing else "All extras are installed.")
    if faults:
        print(*faults, "Train with train.path plain, or accelerator cpu if that differs.", sep="\n")
    return FAILED_RUNS if faults else 0
