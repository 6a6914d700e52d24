"""Options of the tree-ring commands."""
