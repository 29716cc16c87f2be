"""Held mail: a Maildir that keeps each envelope, its review, its release and its digest."""
