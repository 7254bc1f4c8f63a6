"""Services that read, start and cancel runs and backfills, and accept callbacks."""
