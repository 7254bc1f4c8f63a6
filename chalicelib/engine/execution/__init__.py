"""The worker, which prefetches runs, starts them, renews their leases and stores their results."""
