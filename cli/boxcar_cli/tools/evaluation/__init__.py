"""Scoring a detector against a labelled data set."""
