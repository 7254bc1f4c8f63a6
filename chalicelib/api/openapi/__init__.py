"""Generation of the OpenAPI document and its JSON schemas."""
