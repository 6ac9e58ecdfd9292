"""Keeps read models up with the log."""

from turnlog.projections.engine.live import ProjectionEngine
from turnlog.projections.engine.status import ConsumerStatus, ProjectorStatus

__all__ = ["ConsumerStatus", "ProjectionEngine", "ProjectorStatus"]
