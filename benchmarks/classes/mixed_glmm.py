"""The random-effects workloads in glmm, with standard errors and no further tests."""

import glmm

MODELS = {
    "mixed_linear": ("(1 | a) + (1 | b) + (1 | c)", "gaussian"),
    "mixed_logit": ("(1 + x | a)", "binomial"),
    "mixed_poisson": ("(1 | a) + (1 | b)", "poisson"),
}


def prepare_call(job, data):
    terms, family = MODELS[job["workload"]]
    data = data.astype({name: "str" for name in "abc" if name in data})
    data = data.astype({name: "category" for name in "abc" if name in data})
    return lambda: glmm.fit(data, f"y ~ x + z + {terms}", family, satterthwaite=False).loglik
