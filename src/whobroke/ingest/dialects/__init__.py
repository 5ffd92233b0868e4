"""What a span means, in each convention. Attribute names end here."""
