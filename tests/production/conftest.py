import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def policies():
    rng, size = np.random.default_rng(14), 600
    frame = pd.DataFrame(
        {
            "x": rng.normal(size=size),
            "z": rng.uniform(0.1, 3, size).round(1),
            "age": rng.integers(18, 70, size),
            "k": rng.integers(-3, 4, size),
            "g": rng.choice(["a", "it's; -- b", 'c\\"'], size, p=[0.2, 0.5, 0.3]),
            "h": rng.choice(["u", "v"], size),
            "rare": rng.choice(list("pqrst"), size, p=[0.5, 0.3, 0.16, 0.02, 0.02]),
            "grade": pd.Categorical(rng.choice(["low", "mid", "high"], size), ["low", "mid", "high"], True),
            "band": pd.Categorical(rng.choice([1, 2, 100_000], size)),
            "flag": rng.random(size) < 0.4,
            "single": rng.choice(np.float32([0.1, 0.2, 0.3, 0.7]), size),
            "id": 2**60 + rng.integers(0, 3, size),
            "site": rng.integers(0, 12, size),
            "day": pd.Timestamp("1969-06-01") + pd.to_timedelta(rng.integers(0, 4000, size) * 6, unit="h"),
            "years": rng.uniform(0.2, 1, size),
        }
    )
    frame["gap"] = frame.x.where(rng.random(size) < 0.8)
    frame["code"] = frame.h.where(rng.random(size) < 0.8)
    frame["digits"] = rng.choice(["1.5", "2", "-3e0", "unknown"], size)
    eta = 0.7 + 0.3 * frame.x + 0.3 * np.sin(2 * frame.z) + 0.3 * (frame.h == "v")
    eta += rng.normal(0, 0.4, 12)[frame.site] + rng.normal(0, 0.2, 12)[frame.site] * frame.x
    frame["y"] = rng.poisson(frame.years * np.exp(eta))
    frame["n"] = rng.negative_binomial(2, 2 / (2 + np.exp(eta))) * (rng.random(size) < 0.7)
    frame["b"] = (frame.y > 1).astype(int)
    frame["cost"] = rng.gamma(8, (5 + np.exp(eta)) / 8)
    frame["share"] = frame.cost / (frame.cost + 8)
    frame["rating"] = frame.y.clip(0, 3)
    return frame
