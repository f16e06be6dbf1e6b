"""The losses that methods descend."""
