"""The tree, its Newick text and its levels."""
