"""Judging a fitted model: its posterior for ArviZ, its diagnosis, and its summary."""
