"""Services that create, search and update jobs."""
