"""The schema of a scenario, and reading it from TOML."""
