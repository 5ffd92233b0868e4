"""From a breach to the component that caused it, with the evidence."""
