"""Runs and attempts, their states, and the rules for starting and retrying them."""
