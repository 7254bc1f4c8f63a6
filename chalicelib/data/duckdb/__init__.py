"""DuckDB's connection setup, file access, quoting and type conversion."""
