"""Benchmarks Slotwise against its performance targets, and against baseline systems in the same run."""
