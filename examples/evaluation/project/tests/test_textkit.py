import textkit


def test_initials():
    assert textkit.initials("first second") == "FS"


def test_short_text_stays():
    assert textkit.shorten("abc", 3) == "abc"


def test_plural():
    assert [textkit.plural(n, "cat") for n in (1, 2)] == ["1 cat", "2 cats"]
