"""Datasets, splits, users' files and cached preprocessing."""
