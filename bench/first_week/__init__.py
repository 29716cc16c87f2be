"""A new site's first week, with users as they really are. docs/measurements/benchmarks.md has the method."""
