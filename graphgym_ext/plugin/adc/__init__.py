"""ADC-GNN's components, and the encoders, readouts and rivals that it is compared with."""

from graphgym_ext.plugin.adc import dcc, encoders, heads, rivals

__all__ = ["dcc", "encoders", "heads", "rivals"]
