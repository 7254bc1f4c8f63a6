"""The request context, pagination and other code that all services share."""
