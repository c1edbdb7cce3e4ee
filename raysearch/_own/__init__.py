"""Training code that runs its own loop: a function, or a program."""
