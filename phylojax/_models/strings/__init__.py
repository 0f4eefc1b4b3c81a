"""Model strings such as `GTR+G4`, in the notations of IQ-TREE, RAxML-NG and codeml."""
