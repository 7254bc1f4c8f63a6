"""The processes and loops of `slotwise serve`."""
