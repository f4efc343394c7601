"""A run's identity: a hash of everything that decides its scores, and of nothing else."""

import hashlib

import orjson

from graphgym_ext.config import plugins
from graphgym_ext.config.stock import NEUTRAL
from graphgym_ext.config.tree import Config
from graphgym_ext.results.layout import flatten


def run_ids(config: Config, fingerprint: str, repeat: int) -> list[str]:
    """Returns the ids of a design's first ``repeat`` runs, on data with this fingerprint.

    The config holds the base seed, and with the repeat it decides the split.
    """
    keys = {key: value for key, value in flatten(config) if key not in NEUTRAL}
    code = [plugin.digest for plugin in plugins.loaded()]
    design = hashlib.sha256(orjson.dumps([keys, fingerprint, code], option=orjson.OPT_SORT_KEYS))
    return [hashlib.sha256(design.digest() + b"%d" % r).hexdigest()[:20] for r in range(repeat)]
