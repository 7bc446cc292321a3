import html
import re
import typing

import numpy as np
import pytest

from tests.report import scenes
from tests.report.scenes import render_audit
from ula_jax.audit.cells import cell_rows, gather
from ula_jax.report.page import render_page
from ula_jax.shortcuts.kinds import Kind

GROUPS = [(0, 0, 49, 1.0, 47 / 49), (0, 1, 3, 1 / 3, 2 / 3), (1, 0, 0, None, None)]


def sections(page):
    return dict(re.findall(r'<section id="(\w+)">(.*?)</section>', page, flags=re.DOTALL))


def words(markup):
    markup = markup.replace("<wbr>", "")
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", markup)).replace("\u2013", "-").split())


def rows(markup):
    return list(map(words, re.findall("<tr.*?</tr>", markup, flags=re.DOTALL)))


def test_the_verdict_opens_the_page_and_the_sections_follow():
    evidence = gather(*scenes.pets(warnings=["Two images are identical."]))
    page = render_page(scenes.results(GROUPS), scenes.histories(), evidence, scenes.audit())
    opening = page[page.index('<div class="verdict shortcut">') : page.index("<nav>")]
    assert words(opening).startswith(scenes.HEADLINE)
    assert (
        " ".join(sections(page))
        == "result warnings examples details confusion errors training groups"
    )
    assert "First detail. Second detail." in words(sections(page)["details"])
    assert "mislabelled or hard" in sections(page)["examples"]
    assert (
        " ".join(sections(render_audit("pets", evidence)))
        == "warnings examples details confusion errors"
    )


@pytest.mark.parametrize("kind", typing.get_args(Kind))
def test_only_a_verdict_of_shortcut_lets_the_sections_speak_of_one(kind):
    evidence = gather(*scenes.pets())
    results = scenes.own_results(["cat", "dog"], ["sofa", "lawn"], GROUPS)
    page = sections(render_page(results, scenes.histories(), evidence, scenes.audit(kind)))
    speaking = [anchor for anchor, section in page.items() if "shortcut" in section.lower()]
    assert speaking == (["examples", "errors"] if kind == "shortcut" else [])


def test_the_result_gives_each_figure_its_meaning_and_a_column_per_model():
    results = scenes.own_results(["cat", "dog"], [], [])
    table = rows(sections(render_page(results, {}))["result"])
    assert table[0] == "ERM uLA"
    assert "contradicting those of them that the simple model gets wrong 30.0% 70.0%" in table
    results["test"] = dict.fromkeys(results["test"])
    assert "There is no test set" in render_page(results, {})


def test_the_page_says_which_examples_were_counted():
    data, seen = scenes.pets()
    assert "These are the validation examples" in render_audit("", gather(data, seen))
    out_of_fold = seen._replace(predictions={"ERM": np.zeros(10, int)})
    assert "These are the training and validation" in render_audit("", gather(data, out_of_fold))


def test_the_confusion_matrix_has_classes_as_rows():
    matrix = sections(render_audit("pets", gather(*scenes.pets())))["confusion"]
    assert rows(matrix)[1:] == ["cat 3 3 1", "dog 0 2 0", "eel 1 0 0"]
    assert "5 of the 10" in matrix


def test_accuracy_is_pooled_and_by_cell():
    table = rows(sections(render_audit("pets", gather(*scenes.pets())))["errors"])
    assert table[:3] == [
        "all classes count ERM uLA",
        "explained 2 too thin to judge 100.0% 2/2 (34-100%) 50.0% 1/2 (9-91%)",
        "contradicting 3 too thin to judge 33.3% 1/3 (6-80%) 66.7% 2/3 (20-94%)",
    ]
    assert "dog contradicting 0 none to judge - -" in table
    assert table[-2:] == [
        "cat taken for dog 2 too thin to judge 50.0% 1/2 (9-91%) 100.0% 2/2 (34-100%)",
        "eel taken for cat 1 too thin to judge 0.0% 0/1 (0-80%) 0.0% 0/1 (0-80%)",
    ]


def test_true_groups_go_by_their_names():
    results = scenes.own_results(["cat", "dog"], ["sofa", "lawn"], GROUPS)
    assert rows(sections(render_page(results, {}))["groups"]) == [
        "group count ERM uLA",
        "cat with bias sofa 49 100.0% 49/49 (92-100%) 95.9% 47/49 (86-99%)",
        "cat with bias lawn 3 too thin to judge 33.3% 1/3 (6-80%) 66.7% 2/3 (20-94%)",
    ]


def test_without_test_groups_the_held_out_examples_give_the_true_groups():
    data, seen = scenes.pets()
    evidence = gather(scenes.with_bias(data, [0] * 5, [0, 1, 1, 0, -1], ["sofa", "lawn"]), seen)
    for page in (render_audit("pets", evidence), render_page(scenes.results(), {}, evidence)):
        assert rows(sections(page)["groups"])[1:] == [
            "dog with bias sofa 1 too thin to judge 100.0% 1/1 (20-100%) 0.0% 0/1 (0-80%)",
            "cat with bias lawn 2 too thin to judge 50.0% 1/2 (9-91%) 100.0% 2/2 (34-100%)",
            "cat with bias sofa 1 too thin to judge 100.0% 1/1 (20-100%) 100.0% 1/1 (20-100%)",
        ]
    assert "49/49" in words(render_page(scenes.results(GROUPS), {}, evidence))


def test_of_many_groups_the_worst_are_shown():
    groups = [(label, bias, 20, 1.0, 1.0) for label in range(100) for bias in range(3)]
    groups[-2:] = [(99, 1, 20, 0.5, 1.0), (99, 2, 20, 1.0, 0.25)]
    section = sections(render_page(scenes.results(groups), {}))["groups"]
    assert [row[:14] for row in rows(section)[1:3]] == ["99 with bias 2", "99 with bias 1"]
    assert "leaves out 100 groups" in section


def test_each_curve_marks_its_models_selected_epoch():
    section = sections(render_page(scenes.results(), scenes.histories()))["training"]
    labels = re.findall(r">(epoch \d: .*?)<", section)
    assert labels == ["epoch 3: 1", "epoch 3: 90%", "epoch 2: 1.5", "epoch 2: 80%"]
    lines = re.findall(r'points="(.*?)"', section)
    dots = re.findall(r'cx="(.*?)" cy="(.*?)"', section)
    places = [line.split().index(",".join(dot)) for line, dot in zip(lines, dots, strict=True)]
    assert places == [2, 2, 1, 1]
    heights = [float(point.split(",")[1]) for point in lines[3].split()]
    assert heights[1] < heights[2] < heights[0]  # The scores are 0.4, 0.8 and 0.6.


@pytest.mark.parametrize("score", [0.0, 0.37, 1.0])
def test_a_single_epoch_and_a_loss_that_is_not_finite(score):
    history = [{"epoch": 2, "loss": float("nan"), "validation_balanced": score}]
    section = sections(render_page(scenes.results(), {"finetune": history}))["training"]
    assert section.count("<svg") == 1
    assert f"epoch 2: {score:.0%}" in section
    assert all(0 <= float(level) <= 100 for level in re.findall(r">(-?[\d.]+)%<", section))


def test_what_is_unknown_is_left_out():
    data, seen = scenes.pets()
    without_proxy = seen._replace(proxy_logits=None)
    page = render_page(scenes.results(), {}, gather(data, without_proxy), scenes.audit())
    assert list(sections(page)) == ["result", "details"]
    assert scenes.HEADLINE in page
    assert cell_rows(data, without_proxy)[1] == []
    without_models = gather(data, seen._replace(predictions={}))
    assert list(sections(render_audit("pets", without_models))) == [
        "examples",
        "details",
        "confusion",
    ]


def test_embeddings_are_listed_by_name():
    data, seen = scenes.pets()
    embedded = scenes.dataset([row[0] for row in scenes.PETS], 5, data.catalog.class_names)
    gallery = sections(render_audit("pets", gather(embedded, seen)))["examples"]
    assert "<img" not in gallery
    assert "guess: cat score 5% 9.jpg" in words(gallery)


def test_many_warnings_are_counted():
    page = render_audit("pets", gather(*scenes.pets(warnings=["Odd."] * 250)))
    assert page.count("Odd.") == 200
    assert "And 50 more" in page


@pytest.mark.parametrize("padding", ["", "long" * 50])
@pytest.mark.parametrize("num_classes", [4, 20])
def test_every_string_of_the_users_stays_text(num_classes, padding):
    odd = f"<x>\"x'x&x\udce9\u202e{padding}"
    classes = [odd] * num_classes
    images = np.zeros((200, 1, 1, 3), "u1")
    names = {"classes": classes, "paths": [odd] * 200, "warnings": [odd]}
    data, seen = scenes.crowd(num_classes, 200, images=images, **names)
    seen, audit = seen._replace(proxy=odd), scenes.audit("shortcut", odd, (odd,))
    groups = [(label, bias, 20, 0.5, 0.5) for label in range(num_classes) for bias in range(4)]
    results = scenes.own_results(classes, [odd] * 4, groups, dataset=odd)
    evidence = gather(scenes.with_bias(data, [0] * 160, [0] * 40, [odd]), seen)
    page = render_page(results, scenes.histories(), evidence, audit)
    page += render_audit(odd, evidence, audit)
    assert r"&lt;x&gt;&#34;x&#39;x&amp;x\xe9\u202e" in page
    assert not re.search("<x|\"x|'x|&x|\udce9|\u202e", page)


def test_what_no_file_can_hold_is_spelt_out():
    assert r"a\ud800\x00b" in render_audit("a\ud800\0b", gather(*scenes.pets()))


def test_a_class_that_only_the_test_has_goes_by_its_name():
    groups = [*GROUPS, (2, 1, 10, 0.0, 0.0)]
    results = scenes.own_results(
        ["cat", "dog"], ["sofa", "lawn"], groups, test_only_classes=["eel"]
    )
    last = rows(sections(render_page(results, {}))["groups"])[-1]
    assert last == "eel with bias lawn 10 0.0% 0/10 (0-28%) 0.0% 0/10 (0-28%)"


def test_a_benchmarks_groups_are_a_map_for_each_model():
    groups = [(label, bias, 20, bias / 4, label / 4) for label in range(4) for bias in range(4)]
    page = sections(render_page(scenes.results(groups[:-1]), scenes.histories()))
    assert list(page) == ["result", "training", "groups"]
    assert "<td>61.0%</td><td>62.0%</td>" in page["result"]
    maps = rows(page["groups"])
    assert (maps[4], maps[9]) == ("3 0 25 50 -", "3 75 75 75 -")


def test_fewer_than_ten_examples_are_too_thin():
    results = scenes.results([(0, 0, 9, 1.0, 1.0), (0, 1, 10, 1.0, 1.0)])
    _, nine, ten = rows(sections(render_page(results, {}))["groups"])
    assert "too thin to judge" in nine
    assert "thin" not in ten
