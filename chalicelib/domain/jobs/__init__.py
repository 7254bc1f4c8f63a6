"""Job definitions and records, with their placeholders, search index and audit entries."""
