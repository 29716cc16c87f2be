"""All SQL, for one SQLite file or for PostgreSQL, and the few small files that are kept beside it."""
