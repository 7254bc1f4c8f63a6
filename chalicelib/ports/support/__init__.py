"""Functions that several adapters, or an adapter and the CLI, share."""
