"""Recovery of overdue runs, missed slots and corrupt records, and deletion of expired data."""
