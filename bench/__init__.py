"""Measurements of accuracy, speed and memory. `python -m bench.NAME` runs one, and prints Markdown."""
