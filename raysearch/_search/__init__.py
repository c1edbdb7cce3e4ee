"""What to run next. Scheduler take plain values and return a decision."""
