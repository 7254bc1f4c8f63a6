"""Parses and serializes manifests: the YAML or JSON files that define jobs and resources."""
