"""Choosing the width that gives a model a stated number of parameters, on its real data."""

import bisect
from functools import cache

from graphgym_ext.config.template import Template
from graphgym_ext.config.tree import Config
from graphgym_ext.errors import InputError
from graphgym_ext.plugin.keys import Key, declare
from graphgym_ext.runner.runs import count_params

_MAX_WIDTH = 16384
_MAX_STEP = 64

declare(
    Key(
        "model.budget",
        0,
        "Number of parameters to reach by setting `gnn.dim_inner`; 0 leaves the width alone.",
        low=0,
        high=10**8,
    )
)


def match(config: Config, baseline: Config | None = None) -> Config:
    """Returns the config with the width that meets ``model.budget``, or ``baseline``'s count.

    That is the narrowest model with at least so many parameters, or without
    ``model.match_upper`` the widest with at most so many. Widths that the design refuses, such
    as those that its attention heads do not divide, are stepped over.
    """
    target = config["model"]["budget"]
    if baseline is not None:
        template = Template(baseline, "--config_budget")
        # The baseline keeps its own encoders, which are part of its model.
        dataset = {key: value for key, value in config["dataset"].items() if "encoder" not in key}
        data = template.clean({"dataset": dataset, "csbm": config["csbm"]})
        target = count_params(match(template.resolve(data)))
    if not target:
        return config
    template = Template(config)

    @cache
    def at_least(width: int) -> tuple[int, Config]:
        for candidate in range(width, width + _MAX_STEP):
            try:
                design = template.resolve({"gnn.dim_inner": candidate, "model.budget": target})
                return count_params(design), design
            except (ValueError, AssertionError) as error:
                refusal = error
        raise InputError(f"no width from {width} to {candidate} builds: {refusal}")

    upper = config["model"]["match_upper"]
    goal = target if upper else target + 1
    top = 16
    while at_least(top)[0] < goal:
        top *= 2
        if top > _MAX_WIDTH:
            raise InputError(f"no gnn.dim_inner up to {_MAX_WIDTH} gives {target:,} parameters.")
    first = bisect.bisect_left(range(top), goal, lo=1, key=lambda width: at_least(width)[0])
    smallest = at_least(1)[0]
    if smallest > target:
        raise InputError(
            f"the budget is {target:,} parameters, but its narrowest model has {smallest:,}."
        )
    return at_least(first if upper else first - 1)[1]
