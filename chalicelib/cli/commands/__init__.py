"""The CLI's commands, with one module for each command group."""
