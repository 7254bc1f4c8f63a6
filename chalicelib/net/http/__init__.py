"""The HTTP client that calls targets and webhooks."""
