"""Has models judge live runs, and decides on which runs their budget is spent."""
