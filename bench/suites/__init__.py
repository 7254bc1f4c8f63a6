"""The benchmark suites that `python -m bench` runs, and their inputs."""
