"""Logistic regression on named signals, after Englesson (2016)."""
