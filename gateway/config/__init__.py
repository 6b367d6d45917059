"""The configuration file: its schema, and loading it with every problem placed by line."""

from gateway.config.loading import ConfigError, load_config
from gateway.model.root import Config

__all__ = ["Config", "ConfigError", "load_config"]
