"""`pytest --leakgate`: checks each passing test of a suite that nobody edited."""
