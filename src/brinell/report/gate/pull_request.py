"""summary.md: a run in a screenful, for a pull request. It shows no image and names none that flipped."""

from brinell.analysis.summary import Summary
from brinell.report import markdown
from brinell.report.comparison.wording import markdown_blocks
from brinell.report.gate import wording
from brinell.report.risk.verdict import verdict_sentences


def render_markdown(summary: Summary) -> str:
    gate, model = summary.gate, summary.model
    about = f"{model.name} (SHA-256 {model.sha256[:12]}) on {summary.data.images:,} images, seed {summary.seed}."
    unsure = "This run is inconclusive." if summary.status == "inconclusive" else ""
    blocks = [f"## Brinell: {wording.title(gate) if gate else unsure or 'robustness test'}".rstrip(".")]
    blocks += [markdown.text(about), markdown.text(summary.note)]
    if gate:
        checks = sorted(gate.checks, key=lambda check: check.status)
        blocks.append("\n".join(f"- **{check.status}**: {markdown.text(check.message)}" for check in checks))
    if gate and gate.baseline:
        blocks += [f"### Against the baseline, {markdown.text(gate.baseline.old)}", *markdown_blocks(gate.baseline)]
    blocks += ["### Results", markdown.text(" ".join(verdict_sentences(summary)))]
    blocks.append(markdown.table([*wording.figure_rows(summary)], left=4))
    if summary.cautions:
        blocks += ["### Read with care", markdown.bullets(summary.cautions)]
    return markdown.document([*blocks, "" if gate else wording.NO_GATE])
