"""From a judge's answers to success, rates and intervals. docs/scoring.md states the rules."""
