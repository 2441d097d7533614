"""All that we know of TensorBoard's internals, which may change with each of its releases."""
