"""Services for connections, environments and datasources."""
