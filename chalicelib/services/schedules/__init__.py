"""Services for schedule previews, calendars and the load forecast."""
