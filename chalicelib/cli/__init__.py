"""The command-line interface, which is a client of the REST API."""
