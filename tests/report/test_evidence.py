import base64
import dataclasses
import io
import json
import tracemalloc

import numpy as np
import pytest
from PIL import Image

from tests.report import scenes
from tests.report.scenes import render_audit
from ula_jax.audit.cells import MAX_CELLS, MAX_GALLERIES, cell_rows, gather
from ula_jax.data.images import LazyImages
from ula_jax.data.types import Examples
from ula_jax.report.thumbnails import thumbnail


def tally(count, held_out, *correct):
    return {"count": count, "held_out": held_out, "correct": list(correct)}


def decode(uri):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(uri.partition(",")[2]))))


def names_of(examples):
    return [example["name"] for example in examples]


def test_the_counts_are_those_of_the_table():
    proxy = gather(*scenes.pets())["proxy"]
    assert proxy["models"] == ["ERM", "uLA"]
    assert proxy["explained"] == [tally(3, 1, 1, 1), tally(2, 1, 1, 0), tally(0, 0, 0, 0)]
    assert proxy["contradicting"] == [tally(4, 2, 1, 2), tally(0, 0, 0, 0), tally(1, 1, 0, 0)]
    assert proxy["cells"] == [
        {"label": 0, "guess": 1, **tally(3, 2, 1, 2)},
        {"label": 0, "guess": 2, **tally(1, 0, 0, 0)},
        {"label": 2, "guess": 0, **tally(1, 1, 0, 0)},
    ]


def test_the_gallery_starts_with_the_surest_cases_and_shows_their_own_pictures():
    cat, dog, eel = gather(*scenes.pets())["proxy"]["gallery"]
    assert names_of(cat["explained"]) == ["1.jpg", "5.jpg", "0.jpg"]
    assert names_of(cat["contradicting"]) == ["6.jpg", "2.jpg", "7.jpg", "4.jpg"]
    assert [decode(each["image"]).mean() for each in cat["contradicting"]] == [60, 20, 70, 40]
    assert dog["contradicting"] == eel["explained"] == []
    (only,) = eel["contradicting"]
    assert (only["split"], only["guess"], only["score"]) == ("validation", 0, 0.05)


def test_the_gallery_names_a_known_bias():
    data, seen = scenes.pets()
    data = scenes.with_bias(data, [-1, 1, 0, 0, 0], [0, 1, 1, 1, 1], ["lawn", "sofa"])
    explained = gather(data, seen)["proxy"]["gallery"][0]["explained"]
    assert [example["bias"] for example in explained] == ["sofa", "lawn", None]


def test_the_rows_put_every_contradiction_first():
    header, rows = cell_rows(*scenes.pets())
    assert header == ("path", "split", "label", "proxy", "cell", "score")
    assert [row[0] for row in rows] == [f"{row}.jpg" for row in (9, 6, 2, 7, 4, 3, 0, 8, 5, 1)]
    assert rows[0] == ("9.jpg", "validation", "eel", "cat", "contradicts", 0.05)
    assert rows[4:6] == [
        ("4.jpg", "train", "cat", "eel", "contradicts", 0.45),
        ("3.jpg", "train", "dog", "dog", "explained", 0.4),
    ]


@pytest.mark.filterwarnings("error")
def test_saturated_and_masked_logits_keep_their_order():
    data = scenes.dataset([0] * 6, 6, ["a", "b"])
    logits = np.array([[300, 0], [0, -np.inf], [200, 0], [0, 200], [-np.inf, 0], [0, 300]], "f4")
    _, rows = cell_rows(data, scenes.Observations(logits, "", {}))
    assert [row[0] for row in rows] == [f"{row}.jpg" for row in (4, 5, 3, 2, 0, 1)]
    assert [row[-1] for row in rows] == [0, 0, 0, 1, 1, 1]
    assert logits[0, 0] == 300


def test_only_the_images_on_show_are_read():
    data, seen = scenes.crowd(2, 1000)
    read = []

    def lazy(examples, offset):
        def image(row):
            read.append(f"{offset + row}.jpg")
            return np.zeros((4, 4, 3), np.uint8)

        return Examples(LazyImages(image, (len(examples), 4, 4, 3), ""), examples.labels)

    train, validation = lazy(data.training.train, 0), lazy(data.training.validation, 800)
    evidence = gather(scenes.with_training(data, train=train, validation=validation), seen)
    shown = [e["explained"] + e["contradicting"] for e in evidence["proxy"]["gallery"]]
    assert read == names_of(shown[0] + shown[1])
    assert len(read) == 48


def test_each_of_200_classes_is_shown_within_a_budget_of_pixels():
    images = np.broadcast_to(np.uint8(0), (4000, 130, 130, 3))
    evidence = gather(*scenes.crowd(200, 4000, images=images))
    gallery = evidence["proxy"]["gallery"]
    shown = [each for entry in gallery for each in entry["explained"] + entry["contradicting"]]
    assert sum(decode(each["image"])[..., 0].size for each in shown) < 12e6
    opened, _, folded = render_audit("", evidence).partition("<summary>196 more classes")
    assert (opened.count("<article>"), folded.count("<article>")) == (4, 196)


def test_a_thumbnail_is_shrunk_whole():
    pixels = np.zeros((512, 256, 3), np.uint8)
    pixels[:64, :64] = 255
    small = decode(thumbnail(pixels, 128))
    assert small.shape == (128, 64, 3)
    assert small[:12, :12].min() > 230


def test_a_benchmark_is_named_by_numbers():
    data, seen = scenes.pets()
    evidence = gather(dataclasses.replace(data, catalog=None), seen)
    assert evidence["classes"] == ["0", "1", "2"]
    assert names_of(evidence["proxy"]["gallery"][2]["contradicting"]) == ["4"]
    assert "row 4 (validation)" in render_audit("", evidence)


def test_the_evidence_is_strict_json_whatever_the_names():
    evidence = gather(*scenes.pets(["\udce9"] * 3, paths=["\udce9"] * 10, warnings=["\udce9"]))
    stored = json.dumps(evidence, ensure_ascii=False, allow_nan=False).encode("utf-8")
    assert json.loads(stored) == evidence


def test_many_classes_take_little_room():
    data, seen = scenes.crowd(2000, 8000)
    tracemalloc.start()
    try:
        evidence = gather(data, seen)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < seen.proxy_logits.nbytes / 4  # So neither a copy of them, nor K x K counts.

    labels = np.concatenate([data.training.train.labels, data.training.validation.labels])
    guesses, proxy = seen.proxy_logits.argmax(axis=1), evidence["proxy"]
    wrong = labels != guesses
    cells = set(zip(labels[wrong], guesses[wrong], strict=True))
    assert (len(proxy["cells"]), proxy["cells_left_out"]) == (MAX_CELLS, len(cells) - MAX_CELLS)
    per_class = np.bincount(labels[wrong])
    on_show = [per_class[entry["label"]] for entry in proxy["gallery"]]
    assert on_show == sorted(per_class, reverse=True)[:MAX_GALLERIES]

    page = render_audit("", evidence)
    assert len(page) < 800_000
    assert f"leaves out {len(cells) - 200:,} cells" in page
    assert f"leaves out {len(set(labels)) - MAX_GALLERIES:,} classes" in page
    assert f"validation examples: {2000 - len(set(labels))} classes" in page
