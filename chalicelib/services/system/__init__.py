"""Services for settings, health, metrics, the audit log and the demo."""
