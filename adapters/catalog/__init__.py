"""The embedded search back end: a folder of id lists."""
