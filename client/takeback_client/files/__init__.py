"""Reads action, profile, invariant and step files and `takeback.yaml`, in YAML or JSON, into the API's messages."""

from takeback_client.files.definition_file import read_action, read_config, read_invariant, read_profile, read_step

__all__ = ["read_action", "read_config", "read_invariant", "read_profile", "read_step"]
