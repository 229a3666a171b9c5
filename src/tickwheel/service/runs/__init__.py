"""Starting runs by hand, and reading what became of them."""
