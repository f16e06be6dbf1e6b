"""The judge's child process, and how it is asked. Each family's own judge is in its folder under `models/`."""
