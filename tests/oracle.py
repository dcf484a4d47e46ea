"""Plain NumPy answers, found by enumerating every assignment. No kernel is used."""

import itertools

import numpy as np

from xpc.kernels.circuit.graph import PRODUCT, SUM


def assignments(cardinalities):
    return np.array(list(itertools.product(*map(range, cardinalities))))


def tree_tables(structure, parameters, node):
    """Each slot's column, parent, table and emission table, read from the raw arrays."""
    is_tree = structure.nodes[:, 0] > PRODUCT
    first = structure.nodes[:node, 1][is_tree[:node]].sum()
    at, slots = structure.graph.parameter_start[node], []
    for column, parent, hidden in structure.slots[first : first + structure.nodes[node, 1]]:
        values = structure.cardinalities[column]
        states, rows = hidden or values, 1 if parent < 0 else slots[parent][2].shape[1]
        table = parameters[at : at + rows * states].reshape(rows, states)
        at += table.size
        emission = parameters[at : at + hidden * values].reshape(hidden, values)
        at += emission.size
        slots.append((column, parent, table, emission if hidden else np.eye(values)))
    return slots


def node_values(circuit, codes, parameters=None):
    """The value of every node at complete rows."""
    structure, values = circuit.structure, []
    parameters = circuit.probabilities if parameters is None else parameters
    for node, (kind, _) in enumerate(structure.nodes):
        children = [values[child] for child in structure.children_of(node)]
        if kind == SUM:
            values.append(parameters[structure.parameters_of(node)] @ np.array(children))
        elif kind == PRODUCT:
            values.append(np.prod(children, axis=0))
        else:
            slots, value = tree_tables(structure, parameters, node), np.ones(len(codes))
            below = [emission[:, codes[:, column]] for column, _, _, emission in slots]
            for at, (_, parent, table, _) in reversed(list(enumerate(slots))):
                if parent < 0:
                    value = value * (table @ below[at])[0]
                else:
                    below[parent] = below[parent] * (table @ below[at])
            values.append(value)
    return values


def joint(circuit):
    """Every assignment, and its probability."""
    codes = assignments(circuit.structure.cardinalities)
    return codes, node_values(circuit, codes)[-1]


def agrees(codes, row):
    """Which assignments fit a row, in which a gap is NaN or negative."""
    return np.all((codes == row) | ~(row >= 0), axis=1)


def marginals(circuit, rows):
    codes, probabilities = joint(circuit)
    return np.array([probabilities[agrees(codes, row)].sum() for row in rows])


def expected_counts(circuit, rows, weights):
    """Parameter times derivative of the log-likelihood, by a complex step."""
    codes, probabilities = joint(circuit)
    fits = np.array([agrees(codes, row) for row in rows])
    likelihoods = fits @ probabilities
    pull = np.divide(weights, likelihoods, out=np.zeros(len(rows)), where=likelihoods > 0) @ fits
    counts = np.zeros(len(circuit.probabilities))
    for at in np.flatnonzero(circuit.probabilities):
        stepped = circuit.probabilities.astype(complex)
        stepped[at] *= 1 + 1e-30j
        counts[at] = pull @ node_values(circuit, codes, stepped)[-1].imag * 1e30
    return counts


def scopes(structure):
    found = []
    for node in range(len(structure.nodes)):
        own = structure.slots[structure.slots_of(node), 0].tolist()
        found.append(frozenset(own).union(*(found[child] for child in structure.children_of(node))))
    return found


def _families(structure, kind):
    found = scopes(structure)
    nodes = np.flatnonzero(structure.nodes[:, 0] == kind)
    return [[found[child] for child in structure.children_of(node)] for node in nodes]


def is_smooth(circuit):
    return all(len(set(family)) == 1 for family in _families(circuit.structure, SUM))


def is_decomposable(circuit):
    families = _families(circuit.structure, PRODUCT)
    return not any(a & b for family in families for a, b in itertools.combinations(family, 2))


def is_deterministic(circuit):
    structure = circuit.structure
    values = node_values(circuit, assignments(structure.cardinalities))
    for node in np.flatnonzero(structure.nodes[:, 0] == SUM):
        weights = circuit.probabilities[structure.parameters_of(node)]
        terms = weights[:, None] * [values[child] for child in structure.children_of(node)]
        if np.any(np.count_nonzero(terms, axis=0) > 1):
            return False
    return not structure.slots[:, 2].any()


def all_scopes(structure):
    """The scopes of the nodes, and of every subtree of a tree."""
    found = set(scopes(structure))
    for node in range(len(structure.nodes)):
        slots = structure.slots[structure.slots_of(node)]
        below = [{column} for column in slots[:, 0].tolist()]
        for at in reversed(range(len(slots))):
            if slots[at, 1] >= 0:
                below[slots[at, 1]] |= below[at]
        found.update(map(frozenset, below))
    return found


def is_structured(circuit):
    """Whether some binary vtree has a node for every scope, by searching the ways to split."""
    wanted = all_scopes(circuit.structure)

    def splits(columns):
        inside = [scope for scope in wanted if scope < columns]
        first, *others = sorted(columns)
        for size in range(len(others)):
            for chosen in itertools.combinations(others, size):
                left = frozenset([first, *chosen])
                if all(scope <= left or not scope & left for scope in inside):
                    return splits(left) and splits(columns - left)
        return not others

    columns = frozenset(range(len(circuit.structure.cardinalities)))
    return is_decomposable(circuit) and splits(columns)


def mutual_information(a, b, weights=None):
    rows, columns = a.max() + 1, b.max() + 1
    table = np.bincount(a * columns + b, weights, rows * columns).reshape(rows, columns)
    table = table / table.sum()
    apart = np.outer(table.sum(1), table.sum(0))
    return np.sum(table[table > 0] * np.log(table[table > 0] / apart[table > 0]))


def fits_frequencies(observed, probabilities, level=1e-3):
    """A chi-squared test, with rare cells pooled."""
    from scipy.stats import chi2

    expected = probabilities / probabilities.sum() * observed.sum()
    if observed[expected == 0].any():
        return False
    common = expected >= 5
    observed = np.append(observed[common], observed[~common].sum())
    expected = np.append(expected[common], expected[~common].sum())
    statistic = np.sum((observed - expected) ** 2 / np.maximum(expected, 1))
    return chi2.sf(statistic, max(1, len(observed) - 1)) > level


def tally(drawn, cardinalities):
    """How often each assignment was drawn, in the order of `assignments`."""
    cells = np.ravel_multi_index(np.asarray(drawn, int).T, cardinalities)
    return np.bincount(cells, minlength=np.prod(cardinalities))
