"""The locations that identify an installation. The CLI imports this module without loading the engine."""

from dataclasses import dataclass
from pathlib import Path

DATABASE_FILE = "slotwise.db"


@dataclass(frozen=True)
class LocalLocation:
    directory: Path

    def __str__(self) -> str:
        return str(self.directory)

    def is_missing(self) -> bool:
        """Return True if opening this location would create a new installation."""
        return not (self.directory / DATABASE_FILE).is_file()

    def to_argument(self) -> str:
        return f"local:{self.directory}"


@dataclass(frozen=True)
class StackLocation:
    name: str

    def __str__(self) -> str:
        return f"the stack {self.name}"

    def is_missing(self) -> bool:
        """Return False, because opening a stack that does not exist raises an error and creates nothing."""
        return False

    def to_argument(self) -> str:
        return f"stack:{self.name}"


type Location = LocalLocation | StackLocation


def parse_location(argument: str) -> Location:
    """Return the location whose `to_argument` returned `argument`."""
    match argument.split(":", 1):
        case ["local", directory]:
            return LocalLocation(Path(directory))
        case ["stack", name]:
            return StackLocation(name)
    raise ValueError(f"{argument!r} is not a location; expected local:DIRECTORY or stack:NAME")
