"""The protocols through which the engine accesses external systems."""
