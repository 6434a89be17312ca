"""What every call needs, whatever it computes: errors, checks of arguments, threads, memory and compilation."""
