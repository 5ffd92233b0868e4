"""Declares the built-in signals. Every module in this folder is loaded, so a new one needs no entry anywhere else."""
