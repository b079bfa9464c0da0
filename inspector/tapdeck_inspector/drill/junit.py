"""A report as JUnit XML, which most CI systems can show."""

from xml.etree import ElementTree

from tapdeck.text import escape_controls
from tapdeck_inspector.drill.report import UNDECIDED, Cell, FailOn, Report


def junit(report: Report, fail_on: FailOn) -> bytes:
    """Return the XML. A cell that is undecided, or is a known problem, is never a pass."""
    suite = ElementTree.Element(
        "testsuite", name=escape_controls(f"tapdeck drill {report.command}")
    )
    for cell in report.cells:
        seconds = f"{(cell.duration_ms or 0) / 1000:.3f}"
        case = ElementTree.SubElement(
            suite,
            "testcase",
            classname="tapdeck.drill",
            name=escape_controls(cell.title),
            time=seconds,
        )
        message = escape_controls(f"{cell.verdict}: {cell.summary}")
        if fail_on.fails(cell) or report.proves_nothing:
            detail = ElementTree.SubElement(case, "failure", type=cell.verdict, message=message)
        elif cell.verdict in UNDECIDED:
            detail = ElementTree.SubElement(case, "skipped", message=message)
        elif cell.known:
            detail = ElementTree.SubElement(case, "skipped", message=f"in the baseline; {message}")
        else:
            detail = ElementTree.SubElement(case, "system-out")
        detail.text = escape_controls(_details(cell))
    for name, tag in (
        ("tests", "."),
        ("failures", "failure"),
        ("errors", "error"),
        ("skipped", "skipped"),
    ):
        suite.set(name, str(len(suite.findall(f"testcase/{tag}"))))
    suite.set("time", f"{sum(cell.duration_ms or 0 for cell in report.cells) / 1000:.3f}")
    root = ElementTree.Element("testsuites")
    root.append(suite)
    ElementTree.indent(root)
    document: bytes = ElementTree.tostring(root, "utf-8", xml_declaration=True)
    return document + b"\n"


def _details(cell: Cell) -> str:
    facts = {
        "baseline": cell.baseline,
        "advice": cell.advice,
        "tape": cell.tape,
        "reproduce": cell.reproduce,
    }
    return "\n".join(
        [
            f"{cell.verdict}: {cell.summary}",
            *(f"{proof.label}: {proof.text}" for proof in cell.proof),
            *cell.notes,
            *(f"{name}: {value}" for name, value in facts.items() if value),
        ]
    )
