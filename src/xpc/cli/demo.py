"""`xpc demo`: each job on a real table that scikit-learn ships."""

from typing import Any

import xpc
from xpc.cli.common import note, working_clock

_SHOWN = ["age", "sex", "bmi", "bp", "cholesterol", "ldl", "progression"]
_SERUM = ["cholesterol", "ldl", "hdl", "ratio", "log_tg", "sugar"]  # scikit-learn's s1 to s6
_NAMES = {f"s{number}": name for number, name in enumerate(_SERUM, 1)} | {"target": "progression"}


def demo() -> None:
    """Learn a table of diabetes patients, then query, fill, check, mend and synthesize it."""
    from sklearn.datasets import load_diabetes

    patients = load_diabetes(as_frame=True, scaled=False).frame
    patients = patients.rename(columns=_NAMES)
    note("Learning 442 diabetes patients (Efron and others, 2004).")
    model, started = xpc.AutoCircuit(effort="fast", random_state=0), working_clock()
    model.fit(patients)
    print(f"{model!r}\nLearned in {working_clock() - started:.2f} s.")

    chance = model.probability("progression > 200", given="bmi > 30")
    share = (patients.progression[patients.bmi > 30] > 200).mean()
    print(f"\nP(progression > 200 given bmi > 30) = {chance:.2f}; among the rows, {share:.2f}")

    some = patients[:4]
    low, high = model.predict_quantiles(some, "ldl", [0.05, 0.95]).T
    filled = model.impute(some.assign(ldl=None)).ldl
    shown = some[["cholesterol", "ldl"]].assign(filled=filled, low=low, high=high)
    _show("A missing ldl, filled, with its 90% range", shown)

    mistyped = patients.copy()
    mistyped.loc[7, "cholesterol"] = 155
    detector = xpc.CircuitOutlierDetector(random_state=0).fit(mistyped)
    cells = detector.explain(mistyped).nlargest(3, "surprise").round({"surprise": 1})
    true = patients.cholesterol[7]
    _show(f"The strangest cells, with row 7's cholesterol mistyped for {true:g}", cells)

    mistyped.loc[3, "bmi"] = round(mistyped.bmi[3] * 10)
    mistyped.loc[11, "ldl"], mistyped.loc[20, "sugar"] = round(mistyped.ldl[11] * 10), -999
    changes = xpc.clean(mistyped, random_state=0).changes.round({"probability": 3})
    _show("Repairs, after two numbers were typed without their point and one as -999", changes)

    drawn = model.synthesize(4, given="age > 60", random_state=0)
    _show("New patients, drawn given age > 60", drawn[_SHOWN])


def _show(title: str, frame: Any) -> None:
    print(f"\n{title}:\n{frame.to_string(index=False)}")
