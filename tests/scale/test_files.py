"""Commands on files that are read in blocks, held against the same files read whole."""

import gzip
import io
import json
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
from examples import binary
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

import xpc
from xpc._runtime.parallel import Workers
from xpc.io.files import text
from xpc.io.files.options import Options
from xpc.io.files.reading import Files
from xpc.io.files.table import FileTable

pytestmark = pytest.mark.usefixtures("small_blocks")


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read_in_blocks(*patterns, **options):
    table = FileTable(Files(patterns, Options(**options), Workers(2)))
    blocks = list(table.map_rows(lambda chunk: chunk.data, Workers(2)))
    assert len(blocks) > 1
    return pd.concat(blocks, ignore_index=True)


@pytest.mark.parametrize(
    ("name", "written", "options"),
    [
        ("t.csv", {}, {}),
        ("t.csv.gz", {}, {}),
        ("t.csv", {"sep": ";", "decimal": ",", "date_format": "%d.%m.%Y"}, {}),
        ("t.csv", {"date_format": "%m/%d/%Y", "lineterminator": "\r\n", "quoting": 1}, {}),
        ("t.csv", {"header": False, "encoding": "utf-8-sig", "lineterminator": "\r"}, {}),
        ("t.tsv", {"sep": "\t", "encoding": "utf-16"}, {"encoding": "utf-16"}),
        ("t.csv", {"encoding": "cp1252"}, {"encoding": "cp1252"}),
    ],
)
def test_blocks_of_text_equal_the_whole(orders, name, written, options):
    orders["zip"] = np.where(orders.index < 600, "00123", "45678")
    orders.to_csv(name, index=False, **written)
    assert_frame_equal(read_in_blocks(name, **options), xpc.read_table(name, **options))


@settings(max_examples=12)
@given(st.lists(st.text('a,"\n é', max_size=9), min_size=1, max_size=5), st.booleans())
def test_blocks_end_outside_quotes(notes, ends_its_line):
    table = pd.DataFrame({"n": range(4000), "note": np.resize([f"x{n}x" for n in notes], 4000)})
    content = "A title\n\n" + table.to_csv(index=False) + '\n\n4000,5" pipe' + "\n" * ends_its_line
    with open("t.csv", "w", encoding="utf-8") as file:
        file.write(content)
    assert_frame_equal(read_in_blocks("t.csv"), xpc.read_table("t.csv"))


@pytest.mark.parametrize("group", [100, 700, 3000])
def test_blocks_of_parquet_equal_the_whole(orders, group):
    orders.to_parquet("t.parquet", row_group_size=group)
    assert_frame_equal(read_in_blocks("t.parquet"), xpc.read_table("t.parquet"))


def test_folders_and_globs_come_in_natural_order(orders, tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts" / "_SUCCESS").touch()
    for number in range(12):
        part = orders[250 * number : 250 * (number + 1)]
        part = part.iloc[:, ::-1].rename(columns=str.upper) if number == 5 else part
        part.to_csv(f"parts/part.{number}.csv", index=False)
    orders[:0].to_csv("parts/part.12.csv", index=False)
    orders.to_csv("whole.csv", index=False)
    for pattern in ("parts", "parts/*.csv", "parts/**/part.*"):
        with pytest.warns(xpc.XPCWarning, match="part.12.csv: there are no rows"):
            assert_frame_equal(read_in_blocks(pattern), xpc.read_table("whole.csv"))


def test_folder_names_give_columns(orders):
    orders.to_parquet("parts", partition_cols=["town", "items"])
    found = read_in_blocks("parts")[orders.columns]
    assert sorted(map(tuple, found.to_numpy())) == sorted(map(tuple, orders.to_numpy()))


@pytest.mark.parametrize("pattern", ["run=7/data", "run=7/data/**/*.parquet", "run=7/data/*"])
def test_only_the_folders_below_the_named_one_give_columns(tmp_path, pattern):
    for folder, x in [("day=1", 1), ("day=2", 2), ("_temporary/0/day=3", 3)]:
        (tmp_path / "run=7/data" / folder).mkdir(parents=True)
        pd.DataFrame({"x": [x]}).to_parquet(f"run=7/data/{folder}/part.parquet")
    assert xpc.read_table(pattern).to_dict("list") == {"x": [1, 2], "day": [1, 2]}


def test_links_are_followed_but_not_in_a_circle(tmp_path):
    for name, x in [("a", 1), ("b", 2), ("links", None)]:
        (tmp_path / name).mkdir()
        if x:
            (tmp_path / name / "t.csv").write_text(f"x\n{x}\n")
    for link, target in [("1.csv", "a/t.csv"), ("2", "b"), ("up", "links")]:
        (tmp_path / "links" / link).symlink_to(tmp_path / target)
    assert xpc.read_table("links")["x"].tolist() == [1, 2]


def test_a_delta_table_is_refused_for_its_log(orders, tmp_path):
    (tmp_path / "t/_delta_log").mkdir(parents=True)
    orders.to_parquet("t/part.parquet")
    with pytest.raises(xpc.XPCError, match=r"Delta table.* log"):
        xpc.read_table("t")


def test_the_last_row_decides_types_at_any_size_and_in_any_split(command, monkeypatch):
    early = pd.DataFrame({"zip": "45678", "n": "1", "day": "01/02/2024", "x": "1,500"}, range(3000))
    last = pd.DataFrame({"zip": ["00123"], "n": "1,5", "day": "01/31/2024", "x": "1,25"})
    for name, rows in [("a", early), ("b", last), ("all", pd.concat([early, last]))]:
        rows.to_csv(f"{name}.csv", sep=";", index=False)
    in_blocks, in_files = read_in_blocks("all.csv"), read_in_blocks("a.csv", "b.csv")
    command("fit", "all.csv", "-o", "blocks.xpc", "--model", "tree")
    monkeypatch.setattr(text, "BLOCK_BYTES", 2**23)
    command("fit", "all.csv", "-o", "whole.xpc", "--model", "tree")
    whole = xpc.read_table("all.csv")
    assert whole.iloc[0].tolist() == ["45678", 1.0, pd.Timestamp("2024-01-02"), 1.5]
    assert_frame_equal(in_blocks, whole)
    assert_frame_equal(in_files, whole)
    assert xpc.load("blocks.xpc").score(whole) == pytest.approx(xpc.load("whole.xpc").score(whole))


@pytest.mark.parametrize("learner", ["xpc", "tree", "auto"])
def test_categories_and_parameters_come_from_every_row(command, orders, learner):
    orders.to_csv("t.csv", index=False)
    status, _, messages = command("fit", "t.csv", "-o", "m.xpc", "--model", learner, "--seed", 0)
    assert status == 0
    assert "3,000 rows of 5 columns" in messages
    model = xpc.load("m.xpc")
    assert model.categories("town").tolist() == ["Ayr", "Bonn", "Cádiz", "Zug"]
    assert model.circuit_.structure.weight_counted(model.circuit_.counts) == pytest.approx(3000)
    if model.circuit_.is_deterministic:
        np.testing.assert_allclose(model.circuit_.counts, model.refit(orders).circuit_.counts)


def test_a_sample_gets_the_range_of_all_rows_and_leaves_out_identifiers(command):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"row": range(9000), "x": rng.normal(size=9000), "flag": 0})
    table.loc[8999, ["x", "flag"]] = 50, 2
    table.to_parquet("t.parquet")
    status, _, messages = command("fit", "t.parquet", "-o", "m.xpc", "--model", "tree")
    assert (status, "'row' (identifiers" in messages) == (0, True)
    model = xpc.load("m.xpc")
    assert model.categories("x")[-1].right == 50
    assert model.categories("flag").tolist() == [0, 2]


def test_a_sorted_file_fits_as_well_as_a_shuffled_one(command):
    rows, test = np.split(binary(24_000, 12), [20_000])
    scores = []
    for order in (np.lexsort(rows.T), np.arange(len(rows))):
        pd.DataFrame(rows[order]).to_csv("t.csv", index=False, header=False)
        assert command("fit", "t.csv", "-o", "m.xpc", "--model", "expc", "--seed", 0)[0] == 0
        scores.append(xpc.load("m.xpc").score(test))
    assert scores[0] == pytest.approx(scores[1], rel=0.005)


@pytest.mark.parametrize("output", ["out.csv", "out.parquet", "out.csv.gz"])
def test_scores_and_imputations_equal_those_in_memory(command, orders, output):
    model = xpc.XPC(random_state=0).fit(orders)
    model.save("m.xpc")
    orders.assign(price=orders.price.mask(orders.index % 7 == 0)).to_csv("t.csv", index=False)
    whole = xpc.read_table("t.csv")
    for more in ([], ["-o", output]):
        summary = json.loads(command("score", "m.xpc", "t.csv", "--json", *more)[1])
        assert summary == {"rows": 3000, "mean_log_likelihood": pytest.approx(model.score(whole))}
    np.testing.assert_allclose(xpc.read_table(output).log_likelihood, model.score_samples(whole))
    assert command("impute", "m.xpc", "t.csv", "-o", output)[0] == 0
    assert_frame_equal(xpc.read_table(output), model.impute(whole), check_dtype=False, atol=0.005)


def test_a_coreset_of_weighted_files_matches_all_their_counts(command):
    rows, weights = binary(6000, 6), np.arange(6000) % 3
    model = xpc.XPC(min_samples_leaf=1000, random_state=0).fit(rows)
    model.save("m.xpc")
    table = pd.DataFrame(rows).rename(columns=str).assign(w=weights)
    table[:2500].to_parquet("a.parquet")
    table[2500:].to_csv("b.csv", index=False)
    files = ["a.parquet", "b.csv", "--weights", "w"]
    assert command("coreset", "m.xpc", *files, "--size", 60, "-o", "core.csv")[0] == 0
    core = xpc.read_table("core.csv")
    counts = model.edge_counts(rows, weights)
    np.testing.assert_allclose(model.edge_counts(core.iloc[:, :6], core.weight), counts, rtol=1e-3)
    assert command("fit", *files, "--refit", "m.xpc", "-o", "r.xpc")[0] == 0
    np.testing.assert_allclose(xpc.load("r.xpc").circuit_.counts[model.circuit_.edges], counts)
    _, out, _ = command("coreset", "m.xpc", *files, "--method", "exact")
    lossless = pd.read_csv(io.StringIO(out))
    np.testing.assert_allclose(model.edge_counts(lossless.iloc[:, :6], lossless.weight), counts)


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz"])
@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (b"2024-01-01,Ayr,1.5,2", "4 cells"),
        (b"2024-01-01,Ayr,cheap,2,True", "'cheap' is not a number"),
        (b"2024-01-01,Ayr,inf,2,True", "infinity"),
        (b'2024-01-01,"Ayr,1.5,2,True', "never closed"),
        (b"2024-01-01,K\xf6ln,1.5,2,True", "--encoding"),
    ],
)
def test_a_bad_row_is_named_and_leaves_no_output(command, orders, tmp_path, name, row, cause):
    xpc.ChowLiuTree().fit(orders).save("m.xpc")
    lines = orders.to_csv(index=False).encode().splitlines()
    lines[2776] = row
    content = b"\n".join(lines)
    (tmp_path / name).write_bytes(gzip.compress(content) if "gz" in name else content)
    for call in (
        ["fit"],
        ["score", "m.xpc"],
        ["impute", "m.xpc"],
        ["coreset", "--size=9", "m.xpc"],
    ):
        status, _, message = command(*call, name, "-o", "out")
        assert status == 2
        assert message.startswith(f"xpc: error: {name}: line 2777")
        assert cause in message
        assert sorted(path.name for path in tmp_path.iterdir()) == ["m.xpc", name]


def test_files_that_disagree_are_named(command, orders):
    orders.to_csv("a.csv", index=False)
    for other, cause in [
        (orders.drop(columns="paid"), "b.csv: its columns differ from the first file's in 'paid'"),
        (orders.assign(more=1), "b.csv: its columns differ from the first file's in 'more'"),
        (orders.assign(items="some"), "b.csv: line 2, column 'items': 'some' is not a number"),
    ]:
        other.to_csv("b.csv", index=False)
        assert cause in command("fit", "a.csv", "b.csv", "-o", "m.xpc")[2]
    assert "no file matches c*.csv" in command("fit", "c*.csv", "-o", "m.xpc")[2]
    assert "also an input" in command("fit", "*.csv", "-o", "b.csv")[2]


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize(
    ("sent", "expected"),
    [(signal.SIGINT, (b"", 130)), (signal.SIGTERM, (b"xpc: error: stopped by SIGTERM\n", 143))],
)
def test_a_signal_leaves_an_earlier_file_as_it_was(tmp_path, sent, expected):
    rows = binary(2000, 40)
    xpc.XPC(random_state=0).fit(rows).save("m.xpc")
    for number in range(300):
        np.save(f"{number}.npy", rows.astype(np.uint8))
    (tmp_path / "out.csv").write_text("earlier")
    arguments = [sys.executable, "-m", "xpc", "impute", "m.xpc", "*.npy", "-o", "out.csv"]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, preexec_fn=_heed_ctrl_c) as process:
        while not list(tmp_path.glob(".xpc-*")) and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(sent)
        assert (process.communicate()[1], process.returncode) == expected
    assert (tmp_path / "out.csv").read_text() == "earlier"
    assert not list(tmp_path.glob(".xpc-*"))


def test_ctrl_c_inside_a_kernel_ends_quietly_but_a_fault_does_not(command, monkeypatch):
    error = SystemError("returned a result with an exception set")

    def fail(*arguments, **options):
        raise error

    monkeypatch.setattr(xpc.XPC, "fit", fail)
    np.save("t.npy", binary(50, 4))
    arguments = "fit", "t.npy", "--model", "xpc", "-o", "m.xpc"
    with pytest.raises(SystemError):
        command(*arguments)
    error.__cause__ = SystemError()
    error.__cause__.__cause__ = KeyboardInterrupt()
    assert command(*arguments) == (130, "", "")


def _heed_ctrl_c():
    # A shell starts background jobs with it ignored.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
