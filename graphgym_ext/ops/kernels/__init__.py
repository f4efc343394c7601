"""Triton kernels. ``ops.fused`` calls them, and their references say what they compute."""
