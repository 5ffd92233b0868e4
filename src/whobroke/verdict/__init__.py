"""What the engine has concluded, as the report of `check` and as answers to what people ask of it."""
