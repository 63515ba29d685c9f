"""junit.xml: a test case for each check of the gate."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from brinell.analysis.gate.figures import conclusive
from brinell.analysis.gate.layout import GateCheck
from brinell.analysis.summary import Summary
from brinell.errors import printable
from brinell.report.brief import context, figure_rows
from brinell.report.gate import wording

# An inconclusive check is an error and not a skip, which every CI system would show as a pass.
_TAGS = {"failed": "failure", "inconclusive": "error"}


def render_junit(summary: Summary) -> str:
    gate = summary.gate
    cases = [*map(_case, gate.checks if gate else [conclusive(summary)])]
    if gate is None:
        cases.append(_empty_case("Gate"))
        SubElement(cases[-1], "skipped", message=wording.NO_GATE)
    figures = ["; ".join(row) for row in figure_rows(summary)]
    return _document(cases, summary.seconds, [*map(str, context(summary)), *figures])


def render_unfinished(message: str) -> str:
    return _document([_case(GateCheck(name="The run is conclusive", status="inconclusive", message=message))], 0, [])


def _empty_case(name: str) -> Element:
    return Element("testcase", classname="brinell.gate", name=printable(name), time="0")


def _case(check: GateCheck) -> Element:
    """Nothing that XML forbids is printable."""
    case, message = _empty_case(check.name), printable(check.message)
    if tag := _TAGS.get(check.status):
        # GitLab shows the text, and Jenkins the attribute.
        SubElement(case, tag, message=message, type=check.status).text = message
    else:
        SubElement(case, "system-out").text = message
    return case


def _document(cases: list[Element], seconds: float, output: list[str]) -> str:
    def count(tag: str) -> str:
        return str(sum(case.find(tag) is not None for case in cases))

    totals = {
        "tests": str(len(cases)),
        "failures": count("failure"),
        "errors": count("error"),
        "time": f"{seconds:.3f}",
    }
    root = Element("testsuites", totals, name="brinell")
    suite = SubElement(root, "testsuite", totals, name="brinell", skipped=count("skipped"))
    suite.extend(_distinct(cases))
    SubElement(suite, "system-out").text = "\n".join(map(printable, output))
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, "unicode")}\n'


def _distinct(cases: list[Element]) -> list[Element]:
    """Of test cases with one name, GitLab shows only the first."""
    names = [case.attrib["name"] for case in cases]
    for index, case in enumerate(cases):
        if earlier := names[:index].count(names[index]):
            case.set("name", f"{names[index]} ({earlier + 1})")
    return cases
