"""One typed schema, and the loader that checks a YAML file against it."""

from spamd.config.loader import config_file, load_config
from spamd.config.schema import Config

__all__ = ["Config", "config_file", "load_config"]
