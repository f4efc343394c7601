"""Configs as plain nested dicts: read from YAML, completed, checked and made the live ``cfg``."""

from graphgym_ext.plugin.config.files import read_yaml, to_yaml
from graphgym_ext.plugin.config.template import Template, resolve, without_defaults
from graphgym_ext.plugin.config.tree import Config, activate

__all__ = ["Config", "Template", "activate", "read_yaml", "resolve", "to_yaml", "without_defaults"]
