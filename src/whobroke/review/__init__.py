"""Reviews a system's architecture from its traces alone."""
