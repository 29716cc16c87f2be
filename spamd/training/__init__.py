"""Collects the labels, fits a model on them, tests it and publishes it."""
