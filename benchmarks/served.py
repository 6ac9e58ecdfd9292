"""The application that `turnlog serve` and `turnlog worker` load."""

from benchmarks.systems.turnlog import application

app = application()
