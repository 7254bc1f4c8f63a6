"""The base model, errors, ids and value types that all other domain packages use."""
