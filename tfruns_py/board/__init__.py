"""TensorBoard: the view of a selection, and the server."""
