"""What is wrong with an export file."""

from turnlog.domain.errors import TurnlogError


class InvalidExportError(TurnlogError, ValueError):
    """The file is cut short, damaged or no export. `line` counts from 1."""

    code = "invalid_export"

    def __init__(self, name: str, line: int, fault: str) -> None:
        super().__init__(f"{name}, line {line}: {fault}. Nothing was imported.")
        self.line = line
