"""The only code that reads GraphGym's ``cfg`` or touches its registries.

Each module listed here declares its keys and registers its components when imported.
"""

import importlib

MODULES = (
    "keys",
    "optim",
    "mends",
    "data_keys",
    "stock_loader",
    "adc",
    "ledf",
    "node_models",
    "agmixup",
    "budget",
)

for _module in MODULES:
    importlib.import_module(f"{__name__}.{_module}")
