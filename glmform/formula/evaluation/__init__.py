"""Value types, and the expressions and kernels that compute them from a table."""
