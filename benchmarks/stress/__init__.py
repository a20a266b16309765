"""Random ill-conditioned problems, and a verification of their fits that shares no code with glmform."""
