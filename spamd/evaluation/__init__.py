"""Tests the filter on a site's own mail, and reports what it is worth."""
