"""Threads and progress bars, for every layer."""
