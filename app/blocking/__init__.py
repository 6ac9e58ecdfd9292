"""`app.sync()`: the application for code that has no event loop."""
