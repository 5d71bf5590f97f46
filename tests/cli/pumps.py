"""A seeded stream in which load drives temp and temp drives fan."""

import numpy as np
import polars as pl

PROBE_ROW = 2500
PROBE = {"load": 25.0, "temp": 65.0, "fan": 1850.0}


def pumps(size=3000, seed=0):
    """One record a second. At PROBE_ROW each value is in range, but temp does not fit."""
    random = np.random.default_rng(seed)
    load = random.uniform(20, 80, size)
    temp = 30 + 0.5 * load + random.normal(0, 1, size)
    columns = {"load": load, "temp": temp, "fan": 1000 + 20 * temp + random.normal(0, 20, size)}
    is_probe = np.arange(size) == PROBE_ROW
    return pl.DataFrame(
        {
            "time": np.datetime_as_string(np.datetime64("2027-01-20T00:00:00") + np.arange(size)),
            **{name: np.where(is_probe, PROBE[name], it).round(2) for name, it in columns.items()},
            "mode": random.choice(["auto", "manual"], size),
        }
    )
