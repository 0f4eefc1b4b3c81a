"""Alphabets and alignments."""
