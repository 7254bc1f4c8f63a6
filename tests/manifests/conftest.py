from tests.cli.conftest import cli, editor_token, name, server

__all__ = ["cli", "editor_token", "name", "server"]
