"""The interactive host: what a policy for `turnlog repl` is written against."""

from turnlog.host.protocol import Host, Message, SendCancelledError, SendError, Tier

__all__ = ["Host", "Message", "SendCancelledError", "SendError", "Tier"]
