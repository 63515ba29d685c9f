"""report.html: one file, with no script and nothing fetched."""

import base64
import functools
from dataclasses import dataclass

import jinja2

from brinell.analysis.comparison.layout import MOST_FLIPS
from brinell.analysis.summary import Summary
from brinell.eps import SCALES, format_eps
from brinell.report import brief, charts, wording
from brinell.report.attack_wording import AttackWords
from brinell.report.cases import wording as case_wording
from brinell.report.certified.section import certified_section
from brinell.report.comparison import wording as compared
from brinell.report.gate import wording as gated
from brinell.report.natural.section import natural_section
from brinell.report.outsider.section import outsider_section
from brinell.report.risk.section import risk_section
from brinell.report.unknown.section import unknown_section
from brinell.store.records import EXAMPLES, Picture
from brinell.store.run import Run


@dataclass(frozen=True)
class Example:
    name: str
    label: str
    prediction: str
    distance: float
    picture: Picture


@functools.cache
def template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("brinell.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "percent": wording.percent,
        "span": wording.span,
        "eps": format_eps,
        "count": "{:,}".format,
        "picture": _data_url,
    }
    environment.globals |= {"compared": compared, "gated": gated, "most_flips": MOST_FLIPS}
    return environment.get_template(name)


def _data_url(picture: bytes) -> str:
    form = "png" if picture.startswith(b"\x89PNG") else "jpeg"
    return f"data:image/{form};base64,{base64.b64encode(picture).decode()}"


def render_page(run: Run, summary: Summary, *, pictures: bool) -> str:
    examples = _examples(run)
    hardest = min(EXAMPLES, len(examples) // 2)
    return template("report.html").render(
        run=run,
        summary=summary,
        brief=brief,
        charts=charts,
        wording=wording,
        natural=natural_section(run, summary),
        unknown_inputs=unknown_section(run, summary),
        outsider=outsider_section(summary),
        certified=certified_section(summary),
        case_wording=case_wording,
        scales=SCALES,
        risk=risk_section(summary),
        words=summary.adversarial and AttackWords(summary, summary.adversarial),
        pictures=pictures,
        easiest=examples[: min(EXAMPLES, len(examples) - hardest)],
        hardest=examples[::-1][:hardest],
    )


def _examples(run: Run) -> list[Example]:
    """The stored failures, closest first."""
    if run.attacks is None:
        return []
    examples = [
        Example(
            run.clean.names[picture.position],
            wording.class_title(run.class_name(run.clean.labels[picture.position])),
            wording.class_title(run.class_name(run.attacks.predictions[picture.position])),
            run.attacks.distances[picture.position],
            picture,
        )
        for picture in run.pictures
    ]
    return sorted(examples, key=lambda example: example.distance)
