"""Feeds our parsers mutated input, guided by coverage, and checks what each promises."""
