"""The networks that ADC-GNN is compared with, one paper a module. Each reads a ``Graphs``.

A module with ``pair_floats`` holds about so many numbers for each pair of a graph's nodes while it
trains, and with ``pads`` it counts every graph as the batch's largest.
"""
