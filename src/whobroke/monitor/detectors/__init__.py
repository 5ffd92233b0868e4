"""Each finds one kind of trouble. A detector classifies, and never diagnoses."""
