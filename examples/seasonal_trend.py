"""A time-series regression: daily admissions against pollution, adjusted for trend, season and temperature.

The data are simulated. The true rate ratio is 1.02 for 10 units of pollution, which is highest in winter.
"""

import numpy as np
import pandas as pd

from glmform import glm

rng = np.random.default_rng(1)
days = pd.DataFrame({"date": pd.date_range("2020-01-01", "2024-12-31")})
days["day_of_year"] = days["date"].dt.day_of_year
winter = np.cos(2 * np.pi * days["day_of_year"] / 366)
days["temperature"] = 12 - 9 * winter + rng.normal(0, 4, len(days))
days["pollution"] = rng.gamma(6, (25 + 8 * winter) / 6)
trend = 0.1 * np.sin(np.linspace(0, 5, len(days)))
heat_and_cold = 0.0008 * (days["temperature"] - 16) ** 2
log_rates = 3.5 + trend + 0.12 * winter + heat_and_cold + np.log(1.02) * days["pollution"] / 10
days["admissions"] = rng.poisson(np.exp(log_rates))

crude = glm("admissions ~ I(pollution / 10)", days, "quasipoisson")
fit = crude.update(". ~ . + s(date) + s(day_of_year, bs = 'cc', knots = c(0.5, 366.5)) + s(temperature)")
print(fit.summary())
for name, model in {"Crude": crude, "Adjusted": fit}.items():
    ratio = model.tidy(exponentiate=True).set_index("term").loc["I(pollution/10)"]
    print(f"{name} rate ratio: {ratio['estimate']:.3f} ({ratio['lower']:.3f} to {ratio['upper']:.3f})")

fit.plot_effects().savefig("admissions.png")
fit.plot_effects(reference={"temperature": 16}).savefig("temperature.png")
