"""Reading text in any language: its words, and the numbers, dates and ids in it."""
