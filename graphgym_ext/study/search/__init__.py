"""Tuning: what is searched, successive halving, and the session that trains trials."""
