"""The rendering of API responses as terminal output."""
