"""Torch modules with plain arguments. Nothing here reads GraphGym's config."""
