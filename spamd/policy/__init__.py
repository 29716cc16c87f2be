"""Probability, guard and lists in, action out; and the cost measures. Pure functions."""
