"""Long runs of the whole product. Each has a make target of its own."""
