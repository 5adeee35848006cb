"""The HTML report, and a fitted model's display in a notebook."""
