"""The tree: its Newick text, editing, splits, traversals and folds."""
