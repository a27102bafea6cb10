"""The manual stays short enough to read."""

from support import manual

MOST_WORDS = 26_000


def test_the_manual_is_short() -> None:
    pages = [page for page in manual.PAGES if page == "README.md" or page.startswith("docs/")]
    # Counted as by `wc -w`, so examples and tables count too.
    words = {page: len(manual.read(page).split()) for page in pages}
    assert sum(words.values()) < MOST_WORDS, words
