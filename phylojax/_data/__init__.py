"""Alphabets, alignments and partitions."""
