"""Motor insurance pricing: a model of claim frequency, a model of claim severity, and their product,
taken to a rating table, a lift chart and SQL.

The policies are simulated. The figures and the SQL need two libraries: pip install matplotlib sqlglot.
"""

import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd

from glmform import glm

rng = np.random.default_rng(2)
size = 100_000
policies = pd.DataFrame(
    {
        "age": rng.integers(18, 81, size),
        "area": rng.choice(["rural", "town", "city"], size, p=[0.3, 0.4, 0.3]),
        "car": rng.choice(["compact", "family", "sports"], size, p=[0.4, 0.5, 0.1]),
        "years": rng.uniform(0.1, 1, size),
    }
)
rate = 0.08 * (1 + 2 * np.exp((18 - policies.age) / 8))
rate *= policies.area.map({"rural": 0.7, "town": 1, "city": 1.4})
cost = 1800 * policies.car.map({"compact": 1, "family": 1.2, "sports": 1.9})
policies["claims"] = rng.poisson(rate * policies.years)
policies["paid"] = rng.gamma(1.5 * policies.claims, cost / 1.5)

# Hold out a fifth of the book, to check the prices on.
train, test = policies[:80_000], policies[80_000:]

# Frequency: claims for each year of cover.
frequency = glm("claims ~ ns(age, 4) + area + car + offset(log(years))", train, "poisson")
print(frequency.drop1(), frequency.dispersion_test(), sep="\n\n", end="\n\n")

# Severity: the mean cost of a claim. An average of k claims has 1 / k of the variance, hence the weights.
severity = glm(
    "paid / claims ~ area + car", train, "gamma", link="log", weights="claims", subset="claims > 0"
)

# The tariff: a base rate, times a relativity for each rating factor.
ages = {"age": [18, 21, 25, 30, 40, 60, 80]}
print(frequency.build_rating_table(base={"age": 40, "area": "town"}, at=ages), end="\n\n")
print(severity.build_rating_table(base="exposure"), end="\n\n")

# Lift: do the held-out policies with the highest predicted frequency have the most claims?
print(frequency.compute_lift(test, bins=5), end="\n\n")

# The pure premium is frequency times severity. Price the held-out policies in a database.
query = f"""
    SELECT area, SUM({frequency.to_sql("sqlite")} * {severity.to_sql("sqlite")}) AS premium, SUM(paid) AS paid
    FROM policies GROUP BY area
"""
with closing(sqlite3.connect(":memory:")) as connection:
    test.to_sql("policies", connection)
    totals = pd.read_sql(query, connection, index_col="area")
print("Pure premium from SQLite, and claims paid, on held-out policies", totals.round(), sep="\n")
premiums = frequency.predict(test) * severity.predict(test)
print("SQL equals predict:", np.allclose(totals.premium, premiums.groupby(test.area).sum(), rtol=1e-12))

frequency.plot_effects(at={"years": 1}).savefig("insurance_frequency.png", dpi=150)
frequency.plot_lift(test).savefig("insurance_lift.png", dpi=150)
severity.ratios().plot().savefig("insurance_severity.png", dpi=150)
