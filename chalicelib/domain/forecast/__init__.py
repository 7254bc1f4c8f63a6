"""The forecast of run starts per minute, and schedule offsets that balance the load."""
