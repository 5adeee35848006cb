"""The default model: a graph, experts, and their fusion."""
