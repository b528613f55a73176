"""Alert rules, their messages and their targets."""
