"""The gate in words, shared by the page, the terminal and the files for CI systems."""

from brinell.analysis.gate.layout import Gate

NO_GATE = "No gate was set: give limits or --baseline to get one."
_TITLES = {"passed": "The gate passed.", "failed": "The gate failed.", "inconclusive": "The gate is inconclusive."}


def title(gate: Gate | None) -> str:
    return _TITLES[gate.status] if gate else NO_GATE


def tally(gate: Gate) -> str:
    return f"{sum(check.status == 'passed' for check in gate.checks)} of {len(gate.checks)} checks passed."
