"""Scoring, and the versioned model files."""

from spamd.model.ensemble import Model, Score
from spamd.model.manifest import Manifest

__all__ = ["Manifest", "Model", "Score"]
