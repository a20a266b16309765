"""The multinomial workload in scikit-learn's Newton solver, which gives no standard errors."""

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression


def prepare_call(job, data):
    def run():
        matrix = pd.get_dummies(data.drop(columns="y"), columns=["a", "b"], drop_first=True).to_numpy(float)
        codes = pd.Categorical(data.y).codes
        model = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-8).fit(matrix, codes)
        return float(model.predict_log_proba(matrix)[np.arange(len(codes)), codes].sum())

    return run
