"""The run folder and what it stores."""
