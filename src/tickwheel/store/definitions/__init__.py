"""What users define: apps, jobs, calendars and the links between jobs."""
