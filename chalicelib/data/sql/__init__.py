"""SQL imports and scripts: a session class for each database type, and the conversion of results to Parquet."""
