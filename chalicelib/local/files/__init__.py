"""The blob, vault and metrics adapters on the local file system."""
