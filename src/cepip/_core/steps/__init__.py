"""The steps of the method. Each takes one subset's `Run` and returns what is to be stored."""
