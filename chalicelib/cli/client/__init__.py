"""The CLI's client of the REST API, with server discovery and polling."""
