"""The validation and execution of flows."""
