"""Sweeps: the paper's tables and plots, and grids of settings, over one folder of runs."""
