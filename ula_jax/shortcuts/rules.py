"""The numbers that the finder decides by. `experiments/ordinary/ablations.py` varies most."""

from typing import NamedTuple


class Rules(NamedTuple):
    """docs/finder.md has the method. A switch is there so that its worth can be measured."""

    # Proposing.
    examples_per_direction: int = 20
    least_directions: int = 64
    most_directions: int = 256
    shrinkage: float = 0.03
    rounds: int = 8
    reads_blind: bool = True

    # Testing.
    false_alarm: float = 0.05
    allowance: float = 1.5
    most_allowance: float = 0.35
    damps_loud_rows: bool = True
    unsure_share: float = 0.15
    least_errors: float = 3.0  # Standard errors.
    least_likeness: float = 1 / 3
    lone_likeness: float = 0.5
    least_leaning: float = 0.3
    cue_accuracy: float = 0.85
    needs_witness: bool = True
    rival_share: float = 0.7
    merges_guesses: bool = True
    most_cues: int = 2

    # Fitting.
    penalties: tuple[float, ...] = (0.003, 0.03, 0.3)
    balancing_errors: float = 2.0
    penalty_times_examples: float = 500.0
    power: float = 0.2
    farthest_mix: float = 1.5
    least_return: float = 1.0
    dear_alarm: float = 0.001
    cheap_price: float = 0.01

    # The background.
    background_directions: int = 32
    subject_penalty: float = 2.0
    background_lead: float = 0.1

    # Wrong labels.
    least_rate: float = 0.01
    neighbours: int = 10
    least_odds: float = 3.0
    noise_rounds: int = 2

    # The verdict.
    least_per_class: int = 100


RULES = Rules()
LEAST_MEMBERS = 10  # Fewer examples are too few to judge.
