"""Learns what is normal, and finds breaches. It never looks for their cause."""
