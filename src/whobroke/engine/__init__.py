"""The loop for one workflow, as pure functions of its history and its stored state."""
