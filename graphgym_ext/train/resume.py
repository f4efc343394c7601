"""Checkpoints of unfinished runs: one file a run, replaced atomically."""

import io
import os
import pickle
from pathlib import Path
from typing import Any

import torch

from graphgym_ext.results.record import FORMAT_VERSION


def path(folder: Path, run_id: str) -> Path:
    return folder / f"{run_id}.pt"


def save(folder: Path, run_id: str, content: bytes) -> None:
    """Writes a checkpoint. On a full disk the earlier one stays, and training goes on."""
    partial = folder / f"{run_id}.{os.getpid()}.partial"
    try:
        partial.write_bytes(content)
        partial.replace(path(folder, run_id))
    except OSError:
        partial.unlink(missing_ok=True)


def load(folder: Path | None, run_id: str, content: bytes | None = None) -> dict[str, Any] | None:
    """Returns a run's checkpoint, or ``None`` if it has to start from the beginning."""
    source = io.BytesIO(content) if content else folder and path(folder, run_id)
    if source is None:
        return None
    try:
        saved = torch.load(source, map_location="cpu", weights_only=True)
    except (OSError, RuntimeError, EOFError, pickle.UnpicklingError):
        return None  # Absent, cut short by a power failure, or holding a scheduler's own objects.
    # Earlier ones hold weights in an order that depended on their cohort, and do not say which.
    return saved if saved.get("by_name") else None


def to_bytes(state: dict[str, Any]) -> bytes:
    buffer = io.BytesIO()
    torch.save(state | {"format_version": FORMAT_VERSION}, buffer)
    return buffer.getvalue()
