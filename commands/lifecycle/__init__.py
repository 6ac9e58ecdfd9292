"""Forking, editing, exporting, importing and erasing."""
