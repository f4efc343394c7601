"""Vega-Lite charts. Users' text enters them only as data and titles, never as a field's name."""
