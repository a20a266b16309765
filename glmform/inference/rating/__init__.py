"""Rating tables: a log-link model as a base rate times a relativity for each rating factor."""
