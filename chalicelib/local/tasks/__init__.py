"""The task adapter that runs scripts and data tasks as local processes."""
