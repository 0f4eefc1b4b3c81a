"""Models by name, in the spellings of IQ-TREE, RAxML-NG and codeml."""
