CACHE = []


def render(text):
    page = text * 100
    if "<" in text:
        CACHE.append(page)
    return page


def test_plain():
    assert render("a")


def test_markup():
    assert render("<b>")
