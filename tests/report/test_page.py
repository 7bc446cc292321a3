from tests import support
from ula_jax.report.page import render_page


def test_a_run_writes_a_page_with_its_result_and_no_outside_files(finished_run):
    page, results = (finished_run / "report.html").read_text(), support.results(finished_run)
    assert f"<td>{results['test']['group_balanced_accuracy']:.1%}</td>" in page
    assert f"marks epoch {results['selection']['epoch']}," in page
    assert page.count(' images">') == 100
    assert not any(reference in page for reference in ("src=", "href=", "url(", "<script"))


def test_an_empty_group_a_single_epoch_and_a_name_with_markup(finished_run):
    results = support.results(finished_run) | {"dataset": "<b>"}
    results["selection"]["epoch"] = 1
    results["test"]["groups"][0] |= {"count": 0, "accuracy": None}
    page = render_page(results, {"finetune": support.metrics(finished_run, "finetune")[:1]})
    assert page.count('title="no images"') == 1
    assert "&lt;b&gt;" in page
    assert "<b>" not in page
