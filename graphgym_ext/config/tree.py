"""A config's three shapes: dotted keys, nested dicts and GraphGym's ``CfgNode``."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from torch_geometric.graphgym.config import cfg
from yacs.config import CfgNode

Config = dict[str, Any]

_NODE_STATE = vars(CfgNode())


def assign(tree: Config, values: Mapping[str, Any]) -> Config:
    """Sets dotted keys in ``tree``, and returns it."""
    for key, value in values.items():
        *groups, leaf = key.split(".")
        node = tree
        for group in groups:
            node = node.setdefault(group, {})
        node[leaf] = list(value) if isinstance(value, list) else value
    return tree


def to_plain(tree: Mapping[str, Any]) -> Config:
    """Returns a copy made of dicts and lists alone."""
    plain = dict(tree)
    for name, value in plain.items():
        if isinstance(value, dict):
            plain[name] = to_plain(value)
        elif isinstance(value, (list, tuple)):
            plain[name] = list(value)
    return plain


def to_node(tree: Mapping[str, Any]) -> CfgNode:
    """Returns a copy as a ``CfgNode``, whose own constructor is too slow for large grids."""
    node = CfgNode.__new__(CfgNode)
    vars(node).update(_NODE_STATE)
    node.update(tree)
    for name, value in tree.items():
        if isinstance(value, dict):
            node[name] = to_node(value)
        elif isinstance(value, list):
            node[name] = list(value)
    return node


def activate(config: Config) -> None:
    """Makes a resolved config the live ``cfg``, leaving nothing of the previous one."""
    cfg.clear()
    cfg.update(to_node(config))
    cfg.run_dir = cfg.out_dir


@contextmanager
def live(config: Config) -> Iterator[None]:
    """Makes a config the live ``cfg`` for a while, around code that reads it."""
    before = dict(cfg)
    if config is not cfg:  # A stock script's own keeps what a loader sets in it.
        activate(config)
    try:
        yield
    finally:
        cfg.clear()
        cfg.update(before)
