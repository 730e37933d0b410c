import linecache


def the_finding(report, kind):
    """The first finding, which must be of that kind."""
    assert not report.is_clean and report.findings, report
    assert report.findings[0].kind == kind, report
    return report.findings[0]


def blamed_line(finding):
    return linecache.getline(finding.file, finding.line).strip()
