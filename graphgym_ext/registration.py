"""Each module here declares its keys and registers its components when it is imported."""

import importlib

from graphgym_ext.plugin.registry import seal

MODULES = """
    components.optimizers compat.mends config.dataset components.rewiring components.dcc
    components.encoders components.readouts components.rivals components.ledf components.node_models
    components.stages components.graph_models components.encodings
    components.agmixup runner.budget runner.stock_loader
""".split()  # noqa: SIM905

for _module in MODULES:
    importlib.import_module(f"graphgym_ext.{_module}")
seal()
