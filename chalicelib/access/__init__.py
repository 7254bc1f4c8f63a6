"""Authentication of users, and authorization of runs and mail recipients."""
