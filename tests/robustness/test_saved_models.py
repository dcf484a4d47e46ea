"""Models that a release wrote must open in every later one. Never rewrite these files.

For a new format version, add a folder: `PYTHONPATH=tests python THIS_FILE NEW_FOLDER`.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from examples import VARIANTS, binary, people, staff, with_missing

import xpc

SAVED = sorted(Path(__file__).parent.glob("saved/version-?/*.xpc"))
# Rules that version 2 kept beside its circuit now shape the scores, so these have none listed.
WITH_RULES = sorted(Path(__file__).parent.glob("saved/*/staff-*.xpc"))
JOBS = sorted(Path(__file__).parent.glob("saved/*-jobs/*.xpc"))


def rows_for(path):
    if path.stem.startswith("staff"):
        return pd.read_csv(path.with_name("staff.csv"), parse_dates=["hired", "left_on"])
    if path.stem.startswith("mixed"):
        return pd.read_csv(path.with_name("mixed.csv"), parse_dates=["first seen"])
    return np.loadtxt(path.with_name("binary.csv"), delimiter=",")


def facts(model, rows):
    return {
        "class": type(model).__name__,
        "options": {name: repr(value) for name, value in model.get_params().items()},
        "members": getattr(model, "members_", None),
        **({"rules": model.rules_} if model.rules_ else {}),
        "edges": int(model.circuit_.n_edges),
        "scores": model.score_samples(rows).tolist(),
        # Counts and smoothing show only in what is learned next.
        "scores after more rows": model.partial_fit(rows).score_samples(rows).tolist(),
    }


def test_every_kind_of_model_is_kept():
    from xpc.estimators.loading import _ESTIMATORS

    kinds = {type(xpc.load(path)).__name__ for path in [*SAVED, *JOBS]}
    assert kinds == {*_ESTIMATORS, "CircuitOutlierDetector", "RelatedTables"}


@pytest.mark.parametrize("path", JOBS, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_released_detector_private_model_or_family_scores_as_it_did(path):
    expected = json.loads(path.with_name("expected.json").read_text())[path.stem]
    np.testing.assert_allclose(job_scores(path), expected, rtol=1e-6)


@pytest.mark.parametrize("path", SAVED, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_released_model_opens_whole(path):
    expected = json.loads(path.with_name("expected.json").read_text())[path.stem]
    found = facts(xpc.load(path), rows_for(path))
    for name in ("scores", "scores after more rows"):
        np.testing.assert_allclose(found.pop(name), expected.pop(name), rtol=1e-10)
    assert found.pop("options").items() >= expected.pop("options").items()
    assert found == expected


@pytest.mark.parametrize("path", WITH_RULES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_released_model_keeps_its_rules_missing_values_and_keys(path, tmp_path):
    xpc.load(path).save(tmp_path / "again.xpc")
    model, real = xpc.load(tmp_path / "again.xpc"), staff(600)
    assert {"office -> land", "hired <= left_on", "total = base + bonus"} <= set(model.rules_)
    np.testing.assert_array_equal(model.score_samples(real), xpc.load(path).score_samples(real))
    made = model.synthesize(random_state=0)
    assert len(made) == 600
    assert made["id"].str.fullmatch(r"C-\d{5}").all()
    assert not set(made["id"]) & set(real["id"])
    assert (made["left_on"].isna() == (made["status"] == "active")).all()
    assert made["bonus"].isna().mean() == pytest.approx(0.1, abs=0.04)
    assert made["total"].mean() == pytest.approx(real["total"].mean(), rel=0.03)
    hidden = real.assign(left_on=pd.NaT, land=None, total=np.nan).astype(real.dtypes)
    grown = model.partial_fit(real).sample(300, random_state=0)
    for table in (made, model.impute(hidden, everywhere=True), grown):
        assert (table["left_on"] - table["hired"]).dt.days.dropna().between(30, 89).all()
        assert (table["total"] - table["base"] - table["bonus"]).abs().max() < 1e-9
        assert len(table.merge(real[["office", "land"]].drop_duplicates())) == len(table)


def staff_models():
    return {
        "staff-xpc": xpc.XPC(structured=True, max_bins=4, random_state=0).fit(staff(600)),
        "staff-auto": xpc.AutoCircuit(effort="fast", max_bins=4, random_state=0).fit(staff(600)),
    }


def job_scores(path):
    rows = pd.read_csv(path.with_name("rows.csv"))
    if path.stem == "related":
        return list(xpc.load(path).score_samples({"people": rows[["id"]][::2], "visits": rows}))
    return list(xpc.load(path).score_samples(rows.drop(columns="id")))


def write_jobs(folder):
    folder.mkdir()
    rows = people(300).drop(columns="first seen").assign(id=np.arange(300) // 2)
    rows[:6].to_csv(folder / "rows.csv", index=False)
    small = xpc.XPC(max_bins=4, min_samples_leaf=100, random_state=0)
    table, family = rows.drop(columns="id"), {"people": rows[["id"]][::2], "visits": rows}
    models = {
        "private": xpc.PrivateCircuit(epsilon=20).fit(table),
        "detector": xpc.CircuitOutlierDetector(small, random_state=0).fit(table),
        "related": xpc.RelatedTables(links="visits.id -> people.id", random_state=0).fit(family),
    }
    for name, model in models.items():
        model.save(folder / f"{name}.xpc")
    scores = {name: job_scores(folder / f"{name}.xpc") for name in models}
    (folder / "expected.json").write_text(json.dumps(scores) + "\n")


def write(folder):
    folder.mkdir()
    bits, table, small = binary(200, 5), people(150), {"min_samples_leaf": 30, "random_state": 0}
    np.savetxt(folder / "binary.csv", np.vstack([bits[:3], with_missing(bits[3:6])]), "%g", ",")
    rows = table[:6].copy()
    rows.loc[0, "height"], rows.loc[1, "job"] = 260.0, None
    rows.to_csv(folder / "mixed.csv", index=False)
    sides = [xpc.Product([xpc.Categorical(j, [p, 1 - p]) for j in range(5)]) for p in (0.2, 0.9)]
    models = {
        "tree": xpc.ChowLiuTree().fit(bits),
        **{f"xpc-{at}": xpc.XPC(**v, **small).fit(bits) for at, v in enumerate(VARIANTS)},
        "expc": xpc.EXPC(n_estimators=2, structured=True, **small).fit(bits),
        "refined": xpc.EXPC(n_estimators=2, **small).fit(bits).refine(bits, max_iter=2),
        "random": xpc.RandomCircuit(**small).fit(bits),
        "empirical": xpc.EmpiricalCircuit().fit(bits),
        "by-hand": xpc.from_nodes(xpc.Sum(sides, [0.3, 0.7])),
        "auto": xpc.AutoCircuit(effort="fast", random_state=0).fit(bits),
        "mixed-xpc": xpc.XPC(max_bins=4, **small).fit(table),
        "mixed-auto": xpc.AutoCircuit(effort="fast", max_bins=4, random_state=0).fit(table),
        "mixed-gaussians": xpc.EXPC(n_estimators=2, leaves="gaussian", **small).fit(table),
        "hclt": xpc.HCLT(n_hidden=2, max_iter=2, random_state=0).fit(bits),
        "dag": xpc.DAGCircuit(n_hidden=2, n_blocks=3, max_iter=2, random_state=0).fit(bits),
    }
    staff(600)[:6].mask(np.eye(6, 9, 2, bool)).to_csv(folder / "staff.csv", index=False)
    lines = []
    for name, model in (models | staff_models()).items():
        model.save(path := folder / f"{name}.xpc")
        lines.append(f'"{name}": {json.dumps(facts(model, rows_for(path)))}')
    (folder / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    write(Path(sys.argv[1]))
    write_jobs(Path(f"{sys.argv[1]}-jobs"))
