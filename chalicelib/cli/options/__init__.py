"""The flags, input files and generic commands that several commands share."""
