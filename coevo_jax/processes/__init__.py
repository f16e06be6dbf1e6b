"""Child processes that answer calls and end with their parent."""
