"""The implementation of the commands that open the store directly instead of calling the API."""
