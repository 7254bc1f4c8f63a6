"""The adapters of the local backend, which runs on one machine."""
