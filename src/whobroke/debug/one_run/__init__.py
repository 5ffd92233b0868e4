"""Finds the step to blame within one run, where there may be no baseline."""
