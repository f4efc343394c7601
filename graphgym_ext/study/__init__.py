"""From grids to designs, runs and workers."""
