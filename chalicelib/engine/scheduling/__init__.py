"""The tick, which creates a run for each upcoming slot and advances the job's cursor."""
