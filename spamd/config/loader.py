"""Finds and reads the config file. Whatever is wrong with it is a ConfigError that names the place."""

import os
from pathlib import Path

from spamd.config.schema import Config
from spamd.errors import ConfigError

SYSTEM_CONFIG = Path("/etc/spamd-milter/spamd.yaml")


def config_file(given: Path | None) -> Path | None:
    """Return the config file that is in force, or None if the defaults apply."""
    if named := given or os.environ.get("SPAMD_CONFIG"):
        return Path(os.path.expanduser(named))
    return SYSTEM_CONFIG if SYSTEM_CONFIG.exists() else None


def load_config(given: Path | None = None) -> Config:
    path = config_file(given)
    if path is None:
        return Config()
    # Imported here so that a run on the defaults does not pay for the YAML parser.
    from spamd.config.checking import config_from

    try:
        content = path.read_bytes()
    except OSError as error:
        raise ConfigError(f"{path}: cannot read the config file: {error.strerror}") from None
    return config_from(content, path)
