"""Backs up an installation, and restores it to either backend."""
