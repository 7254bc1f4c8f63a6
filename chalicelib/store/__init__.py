"""Typed record access on top of the store port. All storage keys are defined in this package."""
