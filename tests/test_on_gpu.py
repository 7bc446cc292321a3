"""The GPU benchmark's resuming, with small programs in place of its steps."""

from experiments import on_gpu
from tests import support

ENDLESS = ["-c", "import time; time.sleep(60)"]


def test_each_step_ends_once_and_a_stopped_run_is_continued(tmp_path):
    steps = {"failing": ["-c", "print('ran'); exit(3)"]}
    assert on_gpu.advance(steps, tmp_path, 60) == 1
    assert on_gpu.advance(steps | {"ccifar10": ENDLESS}, tmp_path, 0.05) == on_gpu.MORE_TO_DO
    steps["ccifar10"] = ["-c", "print('went on')"]
    assert on_gpu.advance(steps, tmp_path, 60) == 1
    assert [(tmp_path / f"{name}.log").read_text() for name in steps] == ["ran\n", "went on\n"]


def test_a_step_that_no_call_has_time_for_is_given_up(tmp_path):
    statuses = [on_gpu.advance({"speed": ENDLESS}, tmp_path, 0.05) for _ in range(2)]
    assert statuses == [on_gpu.MORE_TO_DO, 1]


def test_the_tests_for_the_device_exist():
    for path, _, name in (test.partition("::") for test in on_gpu.TESTS):
        assert f"def {name}" in (support.REPOSITORY / path).read_text(encoding="utf-8")
