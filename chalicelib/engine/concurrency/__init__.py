"""The locks, permits and wait queues that limit how many runs execute at once."""
