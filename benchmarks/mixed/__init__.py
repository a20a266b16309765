"""Random effects: agreement with lme4 and glmmTMB on awkward designs, and the coverage of intervals."""
