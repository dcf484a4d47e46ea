"""Adult's survey weights: the weighted test log-likelihood of fits with and without them."""

import warnings

import numpy as np
from common import parser, print_header, print_row
from coreset_learning import adult

import xpc

FNLWGT = "2"


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--seeds", type=int, default=5)
    args = arguments.parse_args()
    warnings.simplefilter("ignore")
    train, test = adult(args.shared)
    weights, test_weights = train.pop(FNLWGT), test.pop(FNLWGT)
    print_header("fit", "weighted test log-likelihood")
    for name, own in {"without weights": None, "with fnlwgt": weights}.items():
        models = (xpc.AutoCircuit(random_state=seed, n_jobs=1) for seed in range(args.seeds))
        scores = [
            model.fit(train, sample_weight=own).score(test, sample_weight=test_weights)
            for model in models
        ]
        print_row(name, f"{np.mean(scores):.3f} ± {np.std(scores, ddof=1) / args.seeds**0.5:.3f}")


if __name__ == "__main__":
    main()
