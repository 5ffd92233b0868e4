"""Works out the geometry of each drawing. The macros of `templates/drawings.html` turn it into SVG."""
