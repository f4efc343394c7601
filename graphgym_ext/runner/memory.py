"""Refusing, before it trains, a model that holds something for each pair of nodes and cannot."""

import os

import torch
from torch.nn import Module

from graphgym_ext.config.tree import Config
from graphgym_ext.data.corpus import Corpus
from graphgym_ext.errors import InputError


def check_pairs(config: Config, model: Module, corpus: Corpus) -> None:
    """Estimates the batch of the largest graph and average ones, from ``pair_floats``."""
    squares = corpus.slices["x"].diff().double().square()
    count = (
        min(config["train"]["batch_size"], len(squares)) if corpus.task == "graph" else len(squares)
    )
    floats = 0.0
    for part in filter(lambda part: hasattr(part, "pair_floats"), model.modules()):
        others = squares.max() if getattr(part, "pads", False) else squares.mean()
        floats += float(part.pair_floats * (squares.max() + (count - 1) * others))  # type: ignore[operator]
    if floats and 4 * floats > (room := capacity(config["accelerator"])):
        raise InputError(
            f"This model's memory grows with the square of a graph's size. With {corpus.name}'s "
            f"largest, of {squares.max().sqrt():,.0f} nodes, a batch needs about "
            f"{floats / 2**28:,.0f} GiB, and the device has {room / 2**30:,.0f}. Lower "
            "train.batch_size, the width or the depth, or use another model."
        )


def capacity(accelerator: str) -> int:
    if accelerator != "cpu" and torch.cuda.is_available():
        return torch.cuda.mem_get_info(int(accelerator.partition(":")[2] or 0))[1]
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
