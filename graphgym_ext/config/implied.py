"""Keys that a layer of a config sets by implication, over what earlier layers have said."""

from typing import Any

from graphgym_ext.data.splits import BY_SHARES

MODE, REDRAW = "dataset.split_mode", "dataset.redraw_split"


def with_implied(layer: dict[str, Any], earlier: dict[str, Any]) -> dict[str, Any]:
    """Returns a layer's dotted values, with those without which it would have no effect."""
    implied: dict[str, Any] = {}
    if MODE not in layer:
        if layer.get("dataset.time_column"):
            implied[MODE] = "time"
        elif "dataset.split" in layer and earlier.get(MODE) not in BY_SHARES:
            implied[MODE] = "random"
    if implied:  # Only a mode that is written out redraws the user's split.
        implied[REDRAW] = earlier.get(REDRAW, False)
    if layer.get("dataset.directed") and earlier.get("dataset.to_undirected"):
        implied["dataset.to_undirected"] = False
    return implied | layer
