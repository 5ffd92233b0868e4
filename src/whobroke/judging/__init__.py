"""Models that judge live runs: what they are asked, and on which runs their budget is spent."""
