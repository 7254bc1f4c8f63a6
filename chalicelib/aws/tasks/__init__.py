"""The task adapter that runs scripts and data tasks on Fargate and Lambda."""
