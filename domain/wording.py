"""Words for messages."""


def a_type(value: object) -> str:
    """Such as "a str" or "an int"."""
    name = type(value).__name__
    return f"{'an' if name[0] in 'aeioAEIO' else 'a'} {name}"
