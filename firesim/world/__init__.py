"""Landscapes, wind, fire spread and routing."""
