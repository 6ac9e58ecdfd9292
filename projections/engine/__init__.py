"""Keeps read models up with the log."""

from turnlog.projections.engine.live import ProjectionEngine
from turnlog.projections.engine.status import ProjectorStatus

__all__ = ["ProjectionEngine", "ProjectorStatus"]
