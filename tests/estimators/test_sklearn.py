import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

import xpc


@pytest.mark.filterwarnings("ignore::xpc.errors.XPCWarning")
@parametrize_with_checks(
    [
        xpc.AutoCircuit(effort="fast"),
        xpc.ChowLiuTree(),
        xpc.CircuitImputer(xpc.ChowLiuTree()),
        xpc.CircuitClassifier(xpc.ChowLiuTree()),
        xpc.CircuitOutlierDetector(xpc.ChowLiuTree()),
        xpc.CircuitRegressor(xpc.XPC(leaves="gaussian", random_state=0)),
        xpc.RandomCircuit(min_samples_leaf=4),
        xpc.EmpiricalCircuit(),
        xpc.XPC(min_samples_leaf=4),
        xpc.EXPC(n_estimators=2, min_samples_leaf=4),
    ]
)
def test_estimator_checks(estimator, check):
    check(estimator)
