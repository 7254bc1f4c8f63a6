"""Schedules, time zones and calendars, and the calculation of a job's slots from them."""
