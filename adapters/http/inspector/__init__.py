"""The inspector: a page for chatting and for looking inside turns, and the internal routes that only it needs."""
