"""The config language: YAML, `extends`, overrides, the schema, the registry and plugins."""
