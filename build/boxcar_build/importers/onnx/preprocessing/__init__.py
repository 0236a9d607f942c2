"""Finding a network's pre-processing from evidence."""
