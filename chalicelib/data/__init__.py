"""Data tasks on SQL databases, DuckDB and mail attachments. They run outside the engine and never access the store."""
