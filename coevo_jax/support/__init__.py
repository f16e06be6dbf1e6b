"""What any program needs: files, locks, the console and child processes. It knows nothing of searches."""
