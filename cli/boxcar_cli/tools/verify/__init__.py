"""`boxcar verify`: a served detector beside the model that it was built from, stage by stage."""
