"""A claim frequency model in a scikit-learn pipeline: imputation, then an elastic net tuned by a grid search.

The data are simulated. Only age and three of the twenty regions affect the rate.
"""

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from glmform import ElasticNet
from glmform.sklearn import GLMRegressor

rng, row_count = np.random.default_rng(1), 4000
policies = pd.DataFrame(
    {
        "age": rng.uniform(18, 80, row_count),
        "mileage": rng.gamma(4, 3, row_count),
        "region": rng.choice(list("ABCDEFGHIJKLMNOPQRST"), row_count),
        "years": rng.uniform(0.2, 1, row_count),
    }
)
claims = rng.poisson(policies.years * np.exp(0.3 - 0.02 * policies.age + 0.6 * (policies.region <= "C")))
policies.loc[rng.random(row_count) < 0.1, "mileage"] = np.nan

imputer = make_column_transformer(
    (SimpleImputer(strategy="median"), ["mileage"]), remainder="passthrough", verbose_feature_names_out=False
).set_output(transform="pandas")
model = GLMRegressor("~ age + log(mileage) + region + offset(log(years))", "poisson")
penalties = [ElasticNet(strength, l1_ratio) for strength in (0.05, 0.015, 0.005) for l1_ratio in (0.5, 1)]
search = GridSearchCV(
    make_pipeline(imputer, model), {"glmregressor__penalty": penalties}, scoring="neg_mean_poisson_deviance"
).fit(policies, claims)

print(f"Mean held-out deviance: {-search.best_score_:.4f}")
print(search.best_estimator_[-1].fit_.summary())
