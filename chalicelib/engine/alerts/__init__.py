"""The routing of alert events to recipients, and their delivery by webhook or email."""
