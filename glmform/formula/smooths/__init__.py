"""The bases of `s`, `te` and `ti`, which are fitted to the rows that the model uses."""
