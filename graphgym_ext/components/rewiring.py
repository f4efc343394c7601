"""Rewirings and the random-walk encoding, as preprocessing."""

from graphgym_ext.config.dataset import scales
from graphgym_ext.config.tree import Config
from graphgym_ext.data.preprocess import Step
from graphgym_ext.plugin.keys import Key, declare
from graphgym_ext.plugin.registry import TRANSFORMS
from graphgym_ext.transforms import BORF, DTPS, RWSE, ComFy
from graphgym_ext.transforms.dtps import SIMILARITIES

REWIRINGS = {"borf": BORF, "comfy": ComFy}

declare(
    Key(
        "rewire.method",
        "none",
        "Replaces the graph that the model sees.",
        choices=("none", "dtps", *REWIRINGS),
    ),
    Key(
        "dtps.k",
        10,
        "Similar nodes that each node is joined to.",
        low=0,
        high=1000,
        search=(1, 2, 5, 10, 20, 40),
    ),
    Key("dtps.gamma", 0.1, "LSC's penalty for a bit that differs.", low=0, high=1000),
    Key("dtps.similarity", "lsc", "How features are compared.", choices=SIMILARITIES),
    Key("dtps.symmetric", True, "Give every edge of the rewired graph its reverse."),
    Key(
        "borf.rounds",
        3,
        "Rounds of measuring curvature and editing.",
        low=0,
        high=100,
        search="int(1,3)",
    ),
    Key(
        "borf.add",
        20,
        "Edges of lowest curvature that get a shortcut, each round.",
        low=0,
        search=(10, 20, 40),
    ),
    Key(
        "borf.remove",
        10,
        "Edges of highest curvature removed, each round.",
        low=0,
        search=(0, 10, 30),
    ),
    Key("comfy.add", 100, "Edges added to each graph.", low=0, search=(10, 100, 1000)),
    Key("comfy.remove", 0, "Edges removed from each graph.", low=0, search=(0, 10, 100)),
    Key("comfy.seed", 0, "Seed of the community search.", low=0),
    Key("rwse.steps", 0, "Length of the random-walk encoding. 0: none.", low=0, high=256),
)


def dtps(config: Config) -> DTPS:
    """Returns the config's DTPS. In a centred column, the sign tells high from low."""
    return DTPS(**config["dtps"], signed=scales(config, "features"))


@TRANSFORMS.append
def _rewire(config: Config) -> Step | None:
    if (name := config["rewire"]["method"]) == "none":
        return None
    transform = dtps(config) if name == "dtps" else REWIRINGS[name](**config[name])
    return Step(transform, "edge_index_rewired", replaces_graph=True)


@TRANSFORMS.append
def _encode_walks(config: Config) -> Step | None:
    steps = config["rwse"]["steps"]
    return Step(RWSE(steps), "pestat_RWSE") if steps else None
