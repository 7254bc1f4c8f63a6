"""Converts the definitions of other schedulers into job bodies."""
