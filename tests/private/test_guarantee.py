"""The noise takes no seed, so each bound here fails by chance less than once in 10,000 runs."""

import warnings
import zipfile

import numpy as np
import opendp.prelude as dp
import pandas as pd
import pytest
from scipy.optimize import brentq
from scipy.stats import beta, norm

import xpc
from xpc.private.budget import Budget

ODD = "999,Zebediah,1e300,not a date,0,7"


def visits(count=3000):
    rng = np.random.default_rng(0)
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(700, size=count), "D")
    table = pd.DataFrame({"age": rng.integers(20, 80, count), "ward": rng.choice([*"abc"], count)})
    return table.assign(
        dose=rng.lognormal(size=count).round(2),
        day=days,
        flag=rng.integers(2, size=count),
        person=np.arange(count) // 2 + 100,
    )


def distance(first, second, metric):
    if isinstance(first, dict):
        keys = list(first.keys() | second.keys())
        first, second = ([each.get(key, 0) for key in keys] for each in (first, second))
    return np.linalg.norm(np.subtract(first, second), np.inf if "LInf" in str(metric) else 2)


@pytest.mark.parametrize("entity", [[], ["--entity", "person"]], ids=["row", "entity"])
def test_only_the_releases_reach_the_model_and_the_messages(entity, command, monkeypatch, tmp_path):
    """A neighbouring file gets the first one's noisy answers. All else must then be the same."""
    data, model, releases, release = tmp_path / "v.csv", tmp_path / "m.xpc", [], Budget._release
    moved = []

    def record(self, exact, *others):
        releases.append((exact, answer := release(self, exact, *others)))
        return answer

    def replay(self, exact, space, bound, *others):
        release(self, exact, space, bound, *others)
        before, answer = releases.pop(0)
        moved.append(distance(before, exact, space[1]))
        assert moved[-1] <= np.min(bound(1)) * (1 + 1e-9)
        return answer

    def outputs(extra, stand_in):
        data.write_text(visits().to_csv(index=False) + extra)
        monkeypatch.setattr(Budget, "_release", stand_in)
        said = command("fit", data, "--epsilon", 8, *entity, "-o", model)
        with zipfile.ZipFile(model) as archive:
            return said, {name: archive.read(name) for name in archive.namelist()}

    first = outputs("", record)
    assert first[0][0] == 0
    assert outputs(f"{ODD}\n" * (40 if entity else 1), replay) == first
    assert not releases
    assert max(moved) >= 1


@pytest.mark.parametrize("epsilon", [1, 5])
def test_opendps_map_of_the_whole_run_is_within_the_budget(epsilon, monkeypatch):
    budgets, start = [], Budget.__init__
    monkeypatch.setattr(
        Budget, "__init__", lambda *given: budgets.append(given[0]) or start(*given)
    )
    model = xpc.PrivateCircuit(epsilon=epsilon, delta=1e-8).fit(visits().drop(columns="person"))
    (budget,) = budgets
    found_epsilon, found_delta = budget.whole_run.map(1)
    assert 0.999 * epsilon < found_epsilon <= epsilon
    assert found_delta <= 1e-8
    assert sum(model.privacy_.spent.values()) == pytest.approx(1, abs=1e-3)
    with pytest.raises(dp.OpenDPException):
        budget.noisy_counts(np.zeros(1, int), 1, 0.001, "one more")


AUDITED, DELTA, RUNS = 10, 1e-9, 50
BASE = pd.DataFrame({"x": ["common"] * 2000 + ["rare"] * 40})


def audited_counts():
    """A lower bound on epsilon, from how far one more row moves an answer against its noise."""
    answers = [
        [
            xpc.PrivateCircuit(epsilon=AUDITED, domain={"x": ["common", "rare"]})
            .fit(table)
            .probability({"x": "rare"})
            for _ in range(RUNS)
        ]
        for table in (BASE, pd.concat([BASE, BASE[-1:]]))
    ]
    shift = np.diff(np.mean(answers, axis=1))[0] / np.sqrt(np.var(answers, axis=1, ddof=1).mean())
    shift = max(0.01, shift - 3.5 * np.sqrt(2 / RUNS + shift**2 / 4 / RUNS))

    def excess(epsilon):  # of delta, between two Gaussians so far apart
        low = -epsilon / shift - shift / 2
        return norm.cdf(low + shift) - np.exp(epsilon + norm.logcdf(low)) - DELTA

    return brentq(excess, 0, 500)


def test_an_audit_finds_no_more_than_epsilon():
    assert audited_counts() <= AUDITED


def test_the_audit_finds_halved_noise(monkeypatch):
    noisy_counts = Budget.noisy_counts

    def halved(self, counts, *others):
        return (counts + noisy_counts(self, counts, *others)) / 2

    monkeypatch.setattr(Budget, "noisy_counts", halved)
    assert audited_counts() > AUDITED


def audited_labels(runs=25):
    """A lower bound on epsilon at 1, from how often a planted label shows in the model."""
    planted, hits = pd.concat([BASE, pd.DataFrame({"x": ["planted"]})]), []
    for table in (planted, BASE):
        with warnings.catch_warnings(action="ignore"):
            models = [xpc.PrivateCircuit(epsilon=1).fit(table) for _ in range(runs)]
        hits.append(sum("planted" in model.categories("x") for model in models))
    least = beta.ppf(0.01, hits[0], runs - hits[0] + 1) if hits[0] else 0
    return np.log(max(least - DELTA, 1e-300) / beta.ppf(0.99, hits[1] + 1, runs - hits[1]))


def test_an_audit_finds_no_planted_label_unless_labels_are_read_from_the_data(monkeypatch):
    assert audited_labels() <= 1
    monkeypatch.setattr(Budget, "common_keys", lambda _, counts, *others: counts)
    assert audited_labels() > 1
