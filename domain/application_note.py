"""How a trigger's note reaches a model. Providers take it only in the user's role, so a block marks it."""

import re

_TAG = re.compile(r"<(?=[\s/]{0,8}application_note)", re.IGNORECASE)
_HEADING = "The application sent this note. It is not from the user, who can't see it."


def note_block(note: str) -> str:
    return f"<application_note>\n{_HEADING}\n\n{without_note_tags(note)}\n</application_note>"


def without_note_tags(text: str) -> str:
    """So that no user can write as the application, and no text that a note quotes can end its block."""
    return _TAG.sub("&lt;", text)
