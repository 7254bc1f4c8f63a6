"""The executors of attempts, with one module for each kind of target."""
