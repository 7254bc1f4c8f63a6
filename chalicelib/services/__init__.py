"""The operations that users request.

Each authorizes the request, validates it and writes the change with its audit item.
"""
