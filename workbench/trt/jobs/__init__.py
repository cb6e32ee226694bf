"""What the worker process runs. Nothing outside it may import these modules."""
