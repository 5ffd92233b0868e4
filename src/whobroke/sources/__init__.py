"""History in, from other tools and from buckets."""
