"""Declares what is measured. Each signal is one declaration, and the rest of whobroke reads only what it declares."""
