"""Engines: each takes a model and arrays, and returns a `Posterior`."""
