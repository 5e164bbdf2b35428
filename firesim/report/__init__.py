"""Self-contained HTML pages, their charts, and maps."""
