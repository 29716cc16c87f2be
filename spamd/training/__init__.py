"""Collect, fit, calibrate, gate, publish."""
