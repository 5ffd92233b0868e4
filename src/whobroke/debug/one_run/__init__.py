"""Blame within one run, where there may be no baseline."""
