"""Finds and reads the config file."""

import os
from pathlib import Path

import msgspec
import yaml

from spamd.config.schema import Config

SYSTEM_CONFIG = Path("/etc/spamd-milter/spamd.yaml")


def config_file(given: Path | None) -> Path | None:
    """The file in force, or None where the defaults apply."""
    if given is not None:
        return given
    if named := os.environ.get("SPAMD_CONFIG"):
        return Path(named)
    return SYSTEM_CONFIG if SYSTEM_CONFIG.exists() else None


def load_config(given: Path | None = None) -> Config:
    path = config_file(given)
    if path is None:
        return Config()
    return msgspec.convert(
        yaml.safe_load(path.read_bytes()) or {}, Config, dec_hook=lambda kind, value: kind(value)
    )
