"""The connections, environments and settings that administrators configure."""
