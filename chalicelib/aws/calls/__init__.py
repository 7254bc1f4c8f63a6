"""The adapter that makes a job's AWS API calls under an assumed role."""
