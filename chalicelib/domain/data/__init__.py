"""Datasources, the specifications of data tasks, and CSV export."""
