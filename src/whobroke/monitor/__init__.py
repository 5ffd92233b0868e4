"""Baselines, roll-ups, thresholds and breaches. Monitor classifies, and never diagnoses."""
