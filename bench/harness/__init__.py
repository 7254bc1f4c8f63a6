"""The servers, datasets, workloads and statistics that the suites share."""
