"""Tests of selection on protein-coding genes."""
