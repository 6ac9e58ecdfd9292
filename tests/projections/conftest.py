from tests.support.author import author, engine, engines, store

__all__ = ["author", "engine", "engines", "store"]
