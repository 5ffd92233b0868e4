"""An architecture review, from the traces alone."""
