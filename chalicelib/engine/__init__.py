"""The engine, which creates a run for each slot and executes runs to completion, in batches."""
