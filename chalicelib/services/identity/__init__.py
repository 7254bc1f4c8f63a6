"""Services for users, tokens, grants and folders."""
