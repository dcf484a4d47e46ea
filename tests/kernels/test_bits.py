import numba
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

from xpc.kernels.rows.packing import pack_binary, pack_codes, pack_sparse_binary
from xpc.kernels.rows.planes import planes_by_column
from xpc.kernels.vector import lanes
from xpc.kernels.vector.vectors import store

shapes = st.tuples(st.integers(1, 700), st.integers(1, 140))


@given(shapes, st.sampled_from(["f8", "f4", "i8", "u1", "i2", "?"]), st.sampled_from("CF"))
def test_binary_cells_survive_packing(shape, dtype, order):
    cells = np.array(np.random.default_rng(0).random(shape) < 0.4, dtype, order=order)
    np.testing.assert_array_equal(pack_binary(cells).codes(), cells)


@given(shapes, st.integers(0, 99))
def test_gaps_are_marked_and_other_values_refused(shape, seed):
    rng = np.random.default_rng(seed)
    cells = rng.choice([0, 1, np.nan], shape)
    for rows in (pack_binary(cells), pack_sparse_binary(scipy.sparse.csr_array(cells))):
        np.testing.assert_array_equal(rows.codes(), np.nan_to_num(cells, nan=-1))
    cells.flat[rng.integers(cells.size)] = rng.choice([0.5, 2, -1, np.inf])
    assert pack_binary(cells) is None
    assert pack_sparse_binary(scipy.sparse.csr_array(cells)) is None


@given(st.lists(st.integers(1, 256), min_size=1, max_size=8))
def test_codes_survive_packing(cardinalities):
    codes = np.random.default_rng(0).integers(-1, cardinalities, (90, len(cardinalities)))
    np.testing.assert_array_equal(pack_codes(codes, cardinalities).codes(), codes)


@pytest.mark.parametrize("code", [-2, 3])
def test_a_code_out_of_range_is_refused(code):
    with pytest.raises(ValueError, match="do not fit"):
        pack_codes(np.array([[code]]), [3])


@given(shapes)
def test_planes_are_the_transposed_bits(shape):
    cells = np.random.default_rng(1).random(shape) < 0.5
    planes = planes_by_column(pack_binary(cells).bits, shape[1])
    bits = np.unpackbits(planes.view(np.uint8), axis=1, bitorder="little")
    np.testing.assert_array_equal(bits[:, : shape[0]], cells.T)
    assert not bits[:, shape[0] :].any()


def test_vector_exp_and_log_match_numpy():
    @numba.njit
    def both(x, y):
        for at in range(0, len(x), lanes.LANES):
            store(x, at, lanes.exp(lanes.load(x, at)))
            store(y, at, lanes.log(lanes.load(y, at)))

    powers = np.append(np.linspace(-700, 700, 6397), [0, -np.inf, -1e300])
    exps, logs = powers.copy(), np.exp(powers)
    both(exps, logs)
    np.testing.assert_allclose(exps, np.exp(powers), rtol=1e-15)
    np.testing.assert_allclose(logs[:-2], np.log(np.exp(powers[:-2])), rtol=1e-15)
    assert logs[-1] == -np.inf


def test_the_rough_logarithm_is_never_too_low():
    @numba.njit
    def rough(x):
        for at in range(0, len(x), lanes.LANES):
            store(x, at, lanes.log_or_more(lanes.load(x, at)))
        return x

    powers = np.linspace(-40, 40, 64_000)
    excess = rough(np.exp(powers)) - powers
    assert 0 < excess.min() < excess.max() < 0.0601
