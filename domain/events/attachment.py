"""An image or PDF, stored once for its owner."""

from typing import ClassVar

from turnlog.domain.events.base import Identity
from turnlog.domain.events.internal import InternalEvent


class AttachmentStoredEvent(InternalEvent):
    type: ClassVar[str] = "attachment_stored"
    tenant_id: str
    user_id: str
    sha256: str
    media_type: str
    data: str
    """Base64."""

    def identity(self, aggregate_id: str) -> Identity:
        return Identity("attachment", self.tenant_id, self.user_id, key=self.sha256)
