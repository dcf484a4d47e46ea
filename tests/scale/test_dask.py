"""Dask collections, on a cluster of worker processes."""

import os
import socket
import sys
from itertools import pairwise

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from examples import binary, learners, with_missing
from pandas.testing import assert_frame_equal

import xpc

pytestmark = pytest.mark.usefixtures("small_blocks", "client")


@pytest.fixture(scope="module")
def client():
    with xpc.cluster(workers=2) as running:
        yield running


def cut(table, *ends):
    bounds = [0, *ends, len(table)]
    parts = [dask.delayed(table[a:b]) for a, b in pairwise(bounds)]
    return dd.from_delayed(parts, meta=table[:0])


@pytest.mark.parametrize("ends", [(), (1000, 2000), (0, 7, 7, 2999, 3000), range(150, 3000, 150)])
def test_refit_over_partitions_equals_refit_in_memory(orders, ends):
    orders["price"] = orders.price.mask(orders.index % 9 == 0)
    model = xpc.XPC(random_state=0).fit(orders)
    rows = cut(orders, *ends)
    for ours, theirs in [
        (model.refit(rows), model.refit(orders)),
        (model.refit(rows, rows["items"] / 3), model.refit(orders, orders["items"] / 3)),
    ]:
        np.testing.assert_allclose(ours.circuit_.counts, theirs.circuit_.counts, rtol=1e-12)


def test_a_fit_does_not_depend_on_the_partitions(orders):
    first, second = (
        xpc.XPC(random_state=0).fit(cut(orders, *ends)) for ends in [(1500,), (0, 7, 7, 2999)]
    )
    assert second.categories("town").tolist() == ["Ayr", "Bonn", "Cádiz", "Zug"]
    np.testing.assert_array_equal(first.score_samples(orders), second.score_samples(orders))
    np.testing.assert_array_equal(second.circuit_.counts, second.refit(orders).circuit_.counts)


def test_ordered_categories_keep_their_order_and_types_come_back(orders):
    orders["town"] = pd.Categorical(orders.town, ["Zug", "Bonn", "Ayr", "Cádiz"], ordered=True)
    model = xpc.ChowLiuTree().fit(cut(orders, 1000, 2000))
    assert model.categories("town").tolist() == ["Zug", "Bonn", "Ayr", "Cádiz"]
    assert model.sample(3).dtypes.equals(orders.dtypes)


@pytest.mark.parametrize("name", ["tree", "random", "expc-not_deterministic-structured"])
def test_rows_that_fit_in_memory_give_the_same_model(name):
    rows = with_missing(binary(600))
    ours = learners()[name].fit(da.from_array(rows, (250, 3)))
    np.testing.assert_array_equal(
        ours.score_samples(rows), learners()[name].fit(rows).score_samples(rows)
    )


def test_arrays_of_unknown_length_with_weights():
    rows, weights = binary(5000), 1 + np.arange(5000) % 4
    lazy, kept = da.from_array(rows, (900, -1)), da.arange(5000, chunks=900) >= 1000
    lazy_weights = da.from_array(weights, 900)[kept]
    model = xpc.XPC(random_state=0).fit(lazy[kept], sample_weight=lazy_weights)
    assert model._model.schema.columns is None
    expected = model.refit(rows[1000:], weights[1000:])
    np.testing.assert_array_equal(model.circuit_.counts, expected.circuit_.counts)
    with pytest.raises(xpc.XPCError, match="same 6 partitions"):
        model.refit(lazy, weights)


def test_scores_and_imputations_are_lazy(orders):
    model = xpc.XPC(random_state=0).fit(orders)
    orders["price"] = orders.price.mask(orders.index % 9 == 0)
    rows = cut(orders, 0, 1000, 2999)
    broken = rows.map_partitions(lambda part: 1 / 0, meta=orders[:0])
    assert isinstance(model.score_samples(broken), dd.Series)
    assert isinstance(model.impute(broken), dd.DataFrame)
    scored = rows.assign(score=model.score_samples(rows)).compute()
    np.testing.assert_allclose(scored.score, model.score_samples(orders))
    assert model.score(rows) == pytest.approx(model.score(orders))
    for query in (model.impute, model.most_likely):
        assert_frame_equal(query(rows).compute(), query(orders), check_dtype=False)


def test_the_tail_of_drawn_fills_is_that_of_the_whole(orders):
    model = xpc.ChowLiuTree().fit(orders)
    drawn = model.impute(cut(orders.assign(town=np.nan), 0, 1000, 2000), "sample", 0)
    whole = drawn.compute()
    assert_frame_equal(drawn.tail(50), whole.tail(50))
    assert whole.dtypes.equals(drawn.dtypes)
    assert set(whole.town) >= {"Ayr", "Bonn", "Cádiz"}


def test_each_block_of_an_array_has_its_own_draws():
    model = xpc.XPC(random_state=0).fit(binary())
    blank = da.full((200, 8), np.nan, chunks=(100, 4))
    drawn = model.impute(blank, "sample", random_state=0)
    assert not np.array_equal(*np.split(drawn.compute(), 2))
    np.testing.assert_allclose(
        model.score_samples(drawn).compute(), model.score_samples(drawn.compute())
    )


@pytest.mark.parametrize(("rows", "method"), [(5000, "match"), (5000, "uniform"), (600, "exact")])
def test_coreset_indices_count_through_the_whole_input(rows, method):
    table = pd.DataFrame(binary(rows, 6))
    model = xpc.XPC(min_samples_leaf=1000, random_state=0).fit(table)
    size = None if method == "exact" else 60
    core = xpc.coreset(model, cut(table, 0, 90, 500), size, method=method, random_state=0)
    assert_frame_equal(core.rows, table.iloc[core.indices])
    assert core.weights.sum() == pytest.approx(rows, rel=1e-3)
    loss = core.weights @ model.score_samples(core.rows) - model.score_samples(table).sum()
    assert core.objective == pytest.approx(abs(loss), abs=1e-6)
    assert (core.error_bound < 1e-3) == (method != "uniform")


def test_a_killed_worker_changes_nothing(client, orders, tmp_path):
    def die_once(part, partition_info=None):
        visits = tmp_path / str(partition_info["number"])
        with visits.open("a") as file:
            file.write(".")
        # The third visit is that of the counting pass, after measuring and sampling.
        if visits.name == "3" and visits.read_text() == "...":
            os._exit(1)
        return part

    rows, before = cut(orders, *range(500, 3000, 500)), set(client.nthreads())
    shaken = xpc.XPC(random_state=0).fit(rows.map_partitions(die_once, meta=rows._meta))
    assert not before <= set(client.nthreads())
    np.testing.assert_array_equal(
        shaken.circuit_.counts, xpc.XPC(random_state=0).fit(rows).circuit_.counts
    )
    client.wait_for_workers(2)


@pytest.mark.parametrize(
    "model",
    [xpc.EXPC(n_estimators=6, random_state=0), xpc.AutoCircuit(effort="fast", random_state=0)],
)
def test_members_spread_over_the_cluster(client, model):
    from distributed import get_task_stream

    from xpc._runtime.cluster import active_cluster

    rows = binary()
    with get_task_stream(client) as stream, xpc.cluster(client):
        remote = model.fit(rows).score_samples(rows)
    assert len(stream.data) > 2
    token = active_cluster.set(None)
    np.testing.assert_array_equal(remote, model.fit(rows).score_samples(rows))
    active_cluster.reset(token)


def test_warnings_and_errors_reach_the_caller(orders):
    model = xpc.ChowLiuTree().fit(orders[:-1])
    with pytest.warns(xpc.XPCWarning, match="'Zug'"):
        model.refit(cut(orders, 1000))
    orders.loc[1234, "price"] = np.inf
    with pytest.raises(xpc.XPCError, match=r"partition 1, row 234: Column 'price': infinity"):
        model.refit(cut(orders, 1000))
    with pytest.raises(xpc.XPCError, match="no rows"):
        xpc.XPC().fit(cut(orders[:0], 0))
    with pytest.raises(xpc.XPCError, match="needs rows in memory"):
        model.marginals(cut(orders))


def test_commands_join_a_scheduler(command, client, orders, tmp_path):
    orders.to_csv(tmp_path / "t.csv.gz", index=False)
    orders.to_parquet(tmp_path / "t.parquet", row_group_size=500)
    for name, flags in [("a.xpc", []), ("b.xpc", ["--scheduler", client.scheduler.address])]:
        options = ["--model", "expc", "--seed", 0, "-o", tmp_path / name, *flags]
        assert command("fit", tmp_path / "t.*", *options)[0] == 0
    assert (tmp_path / "a.xpc").read_bytes() == (tmp_path / "b.xpc").read_bytes()
    scoring = ["score", tmp_path / "a.xpc", tmp_path / "t.*", "-o", "-"]
    assert command(*scoring, *flags) == command(*scoring)


def test_local_workers_listen_on_loopback_alone(client):
    import psutil

    processes = [psutil.Process(), *psutil.Process().children()]
    sockets = [
        s for process in processes for s in process.net_connections() if s.status == "LISTEN"
    ]
    assert {s.laddr.ip for s in sockets} == {"127.0.0.1"}
    assert (
        client.run_on_scheduler(
            lambda dask_scheduler: len(dask_scheduler.http_application.applications)
        )
        == 0
    )


def test_an_unreachable_scheduler_times_out():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        with (
            pytest.raises(xpc.XPCError, match="no Dask scheduler answered"),
            xpc.cluster(address, timeout=0.3),
        ):
            pass


def test_a_missing_extra_says_what_to_install(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    status, _, message = command("fit", "t.csv", "-o", "m.xpc", "--workers", 2)
    assert (status, "pip install '.[dask]'" in message) == (2, True)


def test_a_task_that_fails_once_is_retried(orders, tmp_path):
    def fail_once(part, partition_info=None):
        if not (mark := tmp_path / str(partition_info["number"])).exists():
            mark.touch()
            raise OSError("the connection was reset")
        return part

    model, rows = xpc.ChowLiuTree().fit(orders), cut(orders, 1000)
    flaky = rows.map_partitions(fail_once, meta=rows._meta)
    assert model.score(flaky) == pytest.approx(model.score(orders))
