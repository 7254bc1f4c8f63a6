"""Exposes the EventBridge reader to the CLI. It needs neither a store nor a stack."""

from chalicelib.aws.eventbridge import read_schedules

__all__ = ["read_schedules"]
