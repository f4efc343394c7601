"""The ``graphgym-ext`` command.

Each module in ``COMMANDS`` has a one-line docstring, ``add_arguments(parser)`` and
``run(args) -> int``. It imports anything heavy inside ``run``, which keeps ``--help`` instant.
"""

import argparse
import atexit
import importlib
import os
import shlex
import sys
from collections.abc import Sequence

from graphgym_ext import __version__
from graphgym_ext.errors import InputError

COMMANDS = (
    "train",
    "grid",
    "tune",
    "report",
    "predict",
    "inspect",
    "generate",
    "aggregate",
    "list",
    "check",
)
FAILED_RUNS, BAD_INPUT, SYSTEM_ERROR, INTERRUPTED = 1, 2, 3, 130


def parsers() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    """Returns the top parser and each command's."""
    top = argparse.ArgumentParser(
        prog="graphgym-ext", description="Fast, fair design-space studies on PyG's GraphGym."
    )
    top.add_argument("--version", action="version", version=__version__)
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name in COMMANDS:
        module = importlib.import_module(f"{__name__}.{name}")
        summary = (module.__doc__ or "").partition("\n")[0]
        parser = commands.add_parser(name, help=summary, description=summary)
        module.add_arguments(parser)
        parser.set_defaults(run=module.run)
    return top, dict(commands.choices)


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command, and returns its exit code."""
    if argv is not None:
        return _dispatch([str(word) for word in argv])
    code: list[int] = []
    if "torch" not in sys.modules:
        atexit.register(_skip_teardown, code)  # Registered first, it runs last.
    code.append(_dispatch(sys.argv[1:]))
    return code[0]


def _skip_teardown(code: list[int]) -> None:
    """Ends the process without the second that Python takes to dismantle torch."""
    if code and "torch" in sys.modules:
        sys.stdout.flush()
        os._exit(code[0])


def _dispatch(words: list[str]) -> int:
    top, commands = parsers()
    if not words or words[0] not in commands:
        top.parse_args(words or ["--help"])
    args = commands[words[0]].parse_intermixed_args(words[1:])
    args.command = shlex.join([top.prog, *words])
    try:
        code = args.run(args) or 0
        sys.stdout.flush()
        return code
    except InputError as error:
        return _fail(f"error: {error}", BAD_INPUT)
    except BrokenPipeError:  # As under `| head`. The flush at exit must not fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return SYSTEM_ERROR
    except OSError as error:
        return _fail(f"error: {error}", SYSTEM_ERROR, error)
    except KeyboardInterrupt as error:
        return _fail("Interrupted.", INTERRUPTED, error)


def _fail(message: str, code: int, error: BaseException | None = None) -> int:
    print(message, *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
    return code
