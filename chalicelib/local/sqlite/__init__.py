"""The store and queue adapters on SQLite."""
