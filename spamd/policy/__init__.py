"""Turns a score, a profile, lists and rules into an action, and measures the cost of errors."""
