"""From a model file to the graphs to serve and their spec."""
