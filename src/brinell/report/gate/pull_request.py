"""summary.md: a run in a screenful, for a pull request. It shows no image and names none that flipped."""

from brinell.analysis.summary import Summary
from brinell.report import markdown
from brinell.report.brief import context, figure_rows
from brinell.report.comparison.wording import markdown_blocks
from brinell.report.gate import wording
from brinell.report.risk.verdict import verdict_sentences
from brinell.report.unknown.wording import forced_text

_CAVEAT = (
    "The figures hold for this model, data and attack. They are not a security score, and a failed attack is no proof."
)


def render_markdown(summary: Summary) -> str:
    gate = summary.gate
    unsure = "This run is inconclusive." if summary.status == "inconclusive" else ""
    blocks = [f"## Brinell: {wording.title(gate) if gate else unsure or 'robustness test'}".rstrip(".")]
    blocks.append(markdown.text(summary.note))
    if gate:
        checks = sorted(gate.checks, key=lambda check: check.status)
        blocks.append("\n".join(f"- **{check.status}**: {markdown.text(check.message)}" for check in checks))
    if gate and gate.baseline:
        blocks += [f"### Against the baseline, {markdown.text(gate.baseline.old)}", *markdown_blocks(gate.baseline)]
    blocks += ["### Results", markdown.text(" ".join(verdict_sentences(summary)))]
    blocks.append(markdown.table([*figure_rows(summary)], left=4))
    blocks.append(markdown.bullets(forced_text(name, unknown) for name, unknown in summary.ood.items()))
    if summary.cautions:
        blocks += ["### Read with care", markdown.bullets(summary.cautions)]
    blocks += ["### Context", _CAVEAT, markdown.bullets(map(str, context(summary)))]
    return markdown.document([*blocks, "" if gate else wording.NO_GATE])
