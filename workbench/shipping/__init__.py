"""What leaves this machine or comes back to it: the repaired model, and saved runs."""
