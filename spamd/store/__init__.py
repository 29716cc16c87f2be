"""All SQL: one SQLite file holds the labels, the history and the decision log."""
