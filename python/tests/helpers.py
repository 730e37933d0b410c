import linecache
import pathlib

RELEASED = pathlib.Path(__file__).parents[2] / "tests" / "fingerprints" / "released.txt"


def the_finding(report, kind):
    """The first finding, which must be of that kind."""
    assert not report.is_clean and report.findings, report
    assert report.findings[0].kind == kind, report
    return report.findings[0]


def blamed_line(finding):
    return linecache.getline(finding.file, finding.line).strip()


def assert_as_released(case, fingerprint):
    """Users store fingerprints, so each case must keep the one that was released."""
    assert f"{case} = {fingerprint}" in RELEASED.read_text().splitlines()
