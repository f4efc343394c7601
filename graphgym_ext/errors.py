"""Errors that are the user's to fix, and so are shown without a traceback."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType


class InputError(ValueError):
    """A config, grid, dataset or folder cannot be used. The message names the cause."""


def suggest(name: object, valid: Iterable[object]) -> str:
    """Returns a sentence naming the valid choices nearest to a misspelt ``name``."""
    choices = {str(choice).lower(): str(choice) for choice in valid if choice is not None}
    near = difflib.get_close_matches(str(name).lower(), choices, n=3)
    if near:
        return f"Did you mean {' or '.join(choices[match] for match in near)}?"
    return f"Valid choices: {', '.join(sorted(choices.values()))}."


def require(module: str, extra: str) -> ModuleType:
    """Imports an optional dependency, or says how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f"This needs the '{error.name}' package. In a clone of graphgym-ext, "
            f'run: pip install ".[{extra}]"'
        ) from error
