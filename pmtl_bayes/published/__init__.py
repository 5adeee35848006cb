"""GPMT as published, and its two ablations: one joint density, fitted by any engine."""
