"""What to run next. Rules take plain values and return a decision."""
