"""The commands behind the paper's tables and figures, on tiny data."""

import importlib
import json
import shutil

import numpy as np
import pytest
from PIL import Image

from experiments import scoring
from experiments.common import RESULTS, recorded
from experiments.natural import naming
from experiments.paper import bench, comparisons
from experiments.paper.__main__ import main
from experiments.paper.plus import with_wrong_labels
from experiments.paper.validation import correlation
from tests import support
from ula_jax.config import settings_from
from ula_jax.data.sources import load_dataset
from ula_jax.runs.folder import RunFolder

RECORDED = RESULTS / "paper"
# The heading of each benchmark's table, and the comparison that has its baselines.
BENCHMARKS = {
    "cmnist": ("Coloured MNIST", "table1"),
    "smnist": ("Unseen groups of coloured MNIST", "table3"),
    "ccifar10": ("Corrupted CIFAR-10", None),
    "waterbirds": ("Waterbirds", None),
    "celeba": ("CelebA", None),
}
ABLATIONS = [
    path
    for path in sorted(RECORDED.rglob("*.md"))
    if not path.stem.startswith(("defaults", "table1", "table3"))
]


@pytest.fixture(scope="module")
def make(data_root, tmp_path_factory):
    folder = tmp_path_factory.mktemp("paper")
    fields = support.TINY | {"data.root": data_root, "finetune.epochs": 2}
    del fields["probe.epochs"], fields["finetune.learning_rate"], fields["data.conflict_ratio"]
    flags = [f"--config.{name}={value}" for name, value in fields.items()]

    def make(name, *more):
        main([name, "--seeds=1", "--trials=2", f"--workdir={folder}", *flags, *more])
        table = (folder / f"{name}_cmnist_small.md").read_text(encoding="utf-8")
        return [
            [cell.strip() for cell in line.split("|")[1:-1]]
            for line in table.splitlines()
            if "|" in line
        ]

    make.folder = folder
    return make


@pytest.mark.slow
def test_a_comparison_runs_each_winner_once_and_reports_both_rules(make, monkeypatch):
    monkeypatch.setattr(comparisons, "_ALL", ("erm",))
    _, _, plus, free, by_accuracy, _, by_groups, *_ = table = make("table1")
    assert plus[:3] == ["uLA+", "label-free clusters", "none"]
    assert (free[2], by_accuracy[2], by_groups[2]) == ("none", "none", "validation")
    assert by_accuracy[3].endswith(" (35.2)")
    _, search = map(
        json.loads, (make.folder / "search_cmnist_small.jsonl").read_text().splitlines()
    )
    first = json.loads((make.folder / "table1_cmnist_small.jsonl").read_text().splitlines()[1])
    assert first["fields"].items() >= search["trials"][0]["fields"].items()
    assert (search["fields"]["seed"], first["fields"]["seed"]) == (100, 0)
    assert by_groups[3] == f"{100 * first['rules']['true_groups']['balanced']:.1f}"
    monkeypatch.delattr(bench.pipeline, "run")
    assert make("table1") == table


@pytest.mark.parametrize("name", ["figure3", "figure4", "figure5", "figure6"])
@pytest.mark.slow
def test_a_figure_is_drawn_with_its_table(make, name):
    last_cells = [row[-1] for row in make(name)[2:]]
    assert last_cells
    assert all(0 <= float(cell) <= 100 for cell in last_cells)
    with Image.open(make.folder / f"{name}_cmnist_small.png") as picture:
        assert len(picture.getcolors(2**20)) > 100


def test_the_probes_accuracies_are_those_of_their_checkpoints(make, data_root):
    settings = settings_from(support.tiny_config(data_root, {"data.conflict_ratio": 0.01}))
    dataset = load_dataset(settings.data, seed=0)
    _, _, ours, published = make("table6")
    assert published[1:] == ["98.9", "27.0", "99.9", "96.0"]
    (run,) = (path.parents[1] for path in make.folder.glob("jobs/*/checkpoints/bias_probe"))
    pretrained = make.folder / "pretraining" / RunFolder(run).pretraining_key()
    backbone = support.saved_state(pretrained, "pretrain", 3)["params"]["backbone"]
    validation, test, expected = dataset.training.validation, dataset.test, []
    for name, on_validation, on_test in (
        ("class_probe", validation.labels, test.examples.labels),
        ("bias_probe", dataset.bias_labels.validation, test.bias),
    ):
        head = support.saved_state(run, name, 10)["params"]["head"]
        seen, unseen = (
            support.logits(backbone, head, each.images).argmax(axis=1)
            for each in (validation, test.examples)
        )
        groups = 10 * test.examples.labels + test.bias
        by_group = [np.mean((unseen == on_test)[groups == group]) for group in set(groups)]
        expected += [np.mean(seen == on_validation), np.mean(by_group)]
    assert list(map(float, ours[1:])) == pytest.approx(100 * np.array(expected), abs=0.06)


@pytest.mark.parametrize(
    ("name", "field"),
    [("figure6", "probe.epochs"), ("table6", "seed"), ("table3", "data.colors_per_class")],
)
def test_what_a_table_varies_cannot_be_overridden(tmp_path, capsys, name, field):
    with pytest.raises(SystemExit, match="2"):
        main([name, f"--workdir={tmp_path}", f"--config.{field}=3"])
    assert f"sets {field} itself" in capsys.readouterr().err


def test_regret_is_that_of_the_sweeps_own_winner(make):
    _, _, by_clusters, *_ = make("plus_regret")
    (row,) = map(json.loads, (make.folder / "regret_cmnist_small.jsonl").read_text().splitlines())
    (plan,) = (p for p in make.folder.glob("jobs/*/sweep.json") if "plus.power" in p.read_text())
    chosen = json.loads(plan.read_text())["results"]["test"]["group_balanced_accuracy"]
    best = np.max([trial["test"] for trial in row["trials"]])
    expected = [100 * chosen, 100 * best, 100 * (best - chosen)]
    assert list(map(float, by_clusters[2:])) == pytest.approx(expected, abs=0.07)


def test_wrong_labels_are_that_share_and_spare_the_test(dataset):
    spoilt = with_wrong_labels(dataset, 0.2, np.random.default_rng(0))
    for split in ("train", "validation"):
        before, after = (getattr(each.training, split).labels for each in (dataset, spoilt))
        assert (before != after).sum() == round(0.2 * len(before))
    assert spoilt.test is dataset.test


def test_a_correlation_has_fishers_interval():
    # r is 0.8, so the interval is tanh(atanh(0.8) ± 1.96 / √2).
    assert correlation(np.arange(5), np.array([1, 0, 3, 2, 4])) == "0.80 (-0.28 to 0.99)"


def tables_in(text):
    return [block for block in text.strip().split("\n\n") if block.startswith("|")]


def rows_of(table):
    header, _, *rows = (
        [cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()
    )
    return [dict(zip(header, row, strict=True)) for row in rows]


def recorded_rows(name, data):
    text = (RECORDED / f"{name}_{data}_small.md").read_text(encoding="utf-8")
    return rows_of(tables_in(text)[0])


@pytest.fixture(scope="module")
def results_page():
    return (support.REPOSITORY / "docs" / "results.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("path", ABLATIONS, ids=lambda path: path.stem)
def test_the_docs_have_the_recorded_ablation(path):
    page = "".join((RESULTS / f"{n}.md").read_text("utf-8") for n in ("ablations", "benchmarks"))
    assert [
        table for table in tables_in(path.read_text(encoding="utf-8")) if table not in page
    ] == []


@pytest.mark.parametrize("name", ["natural", "ordinary", "rules", "adapting"])
def test_the_finders_tables_are_those_of_its_recorded_runs(name):
    module = {"rules": "ordinary.ablations", "adapting": "adapting"}.get(name, f"{name}.tables")
    tables = importlib.import_module(f"experiments.{module}").tables
    page = (RESULTS / f"{name}.md").read_text(encoding="utf-8")
    assert tables(scoring.recorded_rows(RESULTS / f"{name}.jsonl")) == page


def test_the_docs_have_the_recorded_figures_of_the_audit():
    page = (RESULTS / "naming.md").read_text(encoding="utf-8")
    found = naming.tables(recorded(RESULTS / "naming.jsonl")).values()
    assert [table for table in found if table not in page] == []


@pytest.mark.parametrize("data", BENCHMARKS)
def test_the_docs_have_one_recorded_figure_for_each_method(results_page, data):
    heading, comparison = BENCHMARKS[data]
    (table,) = tables_in(results_page.partition(f"\n## {heading}\n")[2].partition("\n## ")[0])
    shown, expected = rows_of(table), {}
    # A shipped config's row goes before a searched one, and a label-free rule before true groups.
    for name in filter(None, ("defaults", comparison)):
        for row in recorded_rows(name, data):
            expected.setdefault(row["method"], {column: row[column] for column in shown[0]})
    assert len(shown) == len(expected)
    assert {row["method"]: row for row in shown} == expected


@pytest.mark.parametrize("data", BENCHMARKS)
def test_the_recorded_runs_give_the_recorded_defaults(tmp_path, monkeypatch, data):
    monkeypatch.delattr(bench.pipeline, "run")
    for path in RECORDED.glob("*.jsonl"):
        shutil.copy(path, tmp_path)
    main(["defaults", f"--data={data}", f"--workdir={tmp_path}"])
    name = f"defaults_{data}_small.md"
    assert (tmp_path / name).read_bytes() == (RECORDED / name).read_bytes()


def test_the_runs_from_scratch_give_the_recorded_tables_and_the_readmes_row(tmp_path, monkeypatch):
    monkeypatch.delattr(bench.pipeline, "run")
    recorded, made = (f / "scratch_ccifar10_scratch.md" for f in (RECORDED / "lossless", tmp_path))
    shutil.copy(recorded.with_suffix(".jsonl"), tmp_path)
    main(["scratch", "--scale=scratch", "--seeds=1", f"--workdir={tmp_path}"])
    assert made.read_bytes() == recorded.read_bytes()
    rows = rows_of(tables_in(made.read_text(encoding="utf-8"))[0])
    figures = {row["method"]: row["group-balanced"] for row in rows}
    cells = " | ".join(figures[method] for method in ("uLA", "uLA+", "ERM"))
    assert f"| {cells} |" in (support.REPOSITORY / "README.md").read_text(encoding="utf-8")


@pytest.mark.parametrize(("data", "name"), [("waterbirds", "Waterbirds"), ("celeba", "CelebA")])
def test_the_readme_has_the_figures_of_the_shipped_config(data, name):
    recorded = {row["method"]: row[name].split()[0] for row in recorded_rows("defaults", data)}
    readme = (support.REPOSITORY / "README.md").read_text(encoding="utf-8")
    (table,) = (each for each in tables_in(readme) if "published uLA" in each)
    (row,) = (each for each in rows_of(table) if next(iter(each.values())).startswith(name))
    assert [row["our uLA"], row["uLA+"], row["ERM"]] == [
        recorded[m] for m in ("uLA", "uLA+", "ERM")
    ]


@pytest.mark.parametrize(("data", "trials"), [("waterbirds", 128), ("celeba", 64)])
def test_a_benchmark_at_the_papers_scale_searches_as_long_as_the_paper(
    tmp_path, monkeypatch, data, trials
):
    def sweep(config, folder, count, **_):
        raise SystemExit(count)

    monkeypatch.setattr(bench, "sweep", sweep)
    with pytest.raises(SystemExit, match=f"^{trials}$"):
        main(["benchmark", f"--data={data}", "--scale=paper", f"--workdir={tmp_path}"])
