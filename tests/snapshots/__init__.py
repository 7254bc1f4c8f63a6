"""Snapshots of the names that stored data, running tasks and clients depend on."""
