"""Checks a fix before it is made, and judges it afterwards."""
