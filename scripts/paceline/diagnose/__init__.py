"""Say why: the first wrong node, the operator to blame, the weights that no check reaches."""
