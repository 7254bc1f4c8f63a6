"""The systems under test: Slotwise and the baselines that it is compared with."""
