"""Runs the real tick, worker and AWS adapters in virtual time against a model of AWS."""
