"""Models and pure decision functions. This package performs no I/O and never reads the clock."""
