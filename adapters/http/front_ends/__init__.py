"""What the AG-UI and AI SDK routes share."""
