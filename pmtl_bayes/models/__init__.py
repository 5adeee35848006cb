"""NumPyro models and their mathematics. Site names are provisional."""
