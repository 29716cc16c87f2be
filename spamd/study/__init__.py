"""Two published methods, carried out on any labelled mail."""
