"""Runs the checks, and turns their results into one verdict."""

import itertools
from collections.abc import Mapping
from typing import Any, get_args

from ula_jax.audit.case import Case, Check, Result
from ula_jax.audit.checks import CHECKS
from ula_jax.audit.questions import QUESTIONS
from ula_jax.config.identity import digest_of
from ula_jax.shortcuts.kinds import Kind


def audited(case: Case, data: str | None, earlier: Mapping[str, Any] | None) -> dict[str, Any]:
    """The content of audit.json, less its sentences. `data` is the fingerprint of a user's data."""
    finding = digest_of([case.found.to_bytes()]) if case.found else None
    now = {"data": data, "finding": finding, **case.material.fingerprints}
    results = {
        check.key: result
        for check in CHECKS
        if (result := _result(check, case, now) or _kept(check, case, now, earlier or {}))
    }
    return {
        "verdict": verdict_of(results),
        "cues": _cues(results),
        **{check.key: None for check in CHECKS},
        **{key: result.section for key, result in results.items()},
        "sources": {key: result.source for key, result in results.items()},
        "asked": case.material.asked,
        "homes": {pool.name: pool.folder() for pool in case.material.pools},
    }


def verdict_of(results: Mapping[str, Result]) -> dict[str, str]:
    """The most urgent that any check calls for. Of equals, the first check's."""
    flags = {key: flag for key, result in results.items() if (flag := result.judgement.flag)}
    key = min(flags, key=lambda key: (get_args(Kind).index(flags[key].kind), flags[key].is_vague))
    return {"kind": flags[key].kind, "reason": flags[key].reason, "check": key}


def _result(check: Check, case: Case, now: Mapping[str, str | None]) -> Result | None:
    if not all(map(now.get, check.needs)) or (section := check.examine(case)) is None:
        return None
    return Result(section, check.judge(section), _source(check, now))


def _kept(
    check: Check, case: Case, now: Mapping[str, str | None], earlier: Mapping[str, Any]
) -> Result | None:
    """The answer to a question whose file is gone stays, while all else is as it was."""
    if check.key not in QUESTIONS or not (section := earlier.get(check.key)):
        return None
    source = earlier["sources"].get(check.key) or _source(check, now)
    holds = (
        name in case.material.lost or then in (None, now.get(name)) for name, then in source.items()
    )
    return Result(section, check.judge(section), source) if all(holds) else None


def _source(check: Check, now: Mapping[str, str | None]) -> dict[str, str | None]:
    return {name: now.get(name) for name in ("data", "finding", *check.needs, *check.reads)}


def _cues(results: Mapping[str, Result]) -> list[dict[str, Any]]:
    """Words describe the first, and a property that goes with one is no cue of its own."""
    given = itertools.chain.from_iterable(result.judgement.cues for result in results.values())
    cues: list[dict[str, Any]] = []
    for cue in ({"words": None, "properties": [], **each} for each in given):
        named = {name for each in cues for name in each["properties"]}
        if cue["source"] == "words" and cues:
            cues[0]["words"] = cue["words"]
        elif cue["source"] != "property" or named.isdisjoint(cue["properties"]):
            cues.append(cue)
    return cues
