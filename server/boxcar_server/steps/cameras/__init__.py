"""The step that takes cameras' packets: it decodes them, and runs the whole detector on their frames."""
