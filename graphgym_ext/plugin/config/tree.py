"""A config's three shapes: dotted keys, nested dicts and GraphGym's ``CfgNode``."""

from collections.abc import Iterator, Mapping
from typing import Any

from torch_geometric.graphgym.config import cfg
from yacs.config import CfgNode

Config = dict[str, Any]

_NODE_STATE = vars(CfgNode())


def flatten(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yields each value under its dotted key."""
    for name, value in tree.items():
        if isinstance(value, dict):
            yield from flatten(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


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
