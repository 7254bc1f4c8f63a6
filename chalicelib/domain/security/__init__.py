"""Users, permissions, request signing, the network policy and the redaction of secrets."""
