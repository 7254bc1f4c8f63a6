"""The composition roots, which connect the engine to the adapters of a backend."""
