"""What the pages refer to exists: files, headings, commands, flags and messages."""

import re

import pytest

from support import BINARY, REPO, manual

# The README may leave these to ARCHITECTURE.md.
FOR_CONTRIBUTORS = ("CONTRIBUTING.md", "FORMATS.md")


def anchors(page: str) -> set[str]:
    headings = re.findall(r"^#+ (.*)", manual.prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", manual.PAGES)
def test_relative_links_resolve(page: str) -> None:
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", manual.prose(page)):
        path, _, anchor = link.partition("#")
        target = ((REPO / page).parent / path if path else REPO / page).resolve()
        if not target.exists() or (anchor and anchor not in anchors(str(target))):
            broken.append(link)
    assert broken == []


def test_the_readme_leads_to_every_page() -> None:
    assert [
        page
        for page in manual.PAGES
        if page not in FOR_CONTRIBUTORS and f"({page}" not in manual.read("README.md")
    ] == ["README.md"]
    assert [page for page in FOR_CONTRIBUTORS if f"({page})" not in manual.read("ARCHITECTURE.md")] == []


@pytest.mark.parametrize("page", manual.PAGES)
def test_commands_in_running_text_have_real_words_and_flags(page: str) -> None:
    commands = {each.words: each for each in manual.helps()}
    for shown in re.findall(r"`volinit ([^`]+)`", manual.prose(page)):
        words, rest = (), shown.split(" -- ")[0].split()
        while rest and "Commands" in commands[words].items and re.fullmatch(r"[a-z][a-z-]*", rest[0]):
            words = (*words, rest.pop(0))
            assert words in commands, shown
        assert set(re.findall(r"(?<!\S)--[\w-]+", " ".join(rest))) <= commands[words].flags, shown


def test_the_messages_in_troubleshooting_are_the_products() -> None:
    binary = BINARY.read_bytes()
    first_cells = re.findall(r"^\| (`.*?`)(?:, naming .*?)? \|", manual.read("docs/troubleshooting.md"), re.M)
    messages = re.findall(r"`(.*?)`", " ".join(first_cells))
    assert len(messages) > 30
    # The binary holds the fixed text on either side of each value.
    pieces = [piece for message in messages for piece in message.split("…")]
    assert [piece for piece in pieces if piece.encode() not in binary] == []


@pytest.mark.parametrize("page", ["ARCHITECTURE.md", "FORMATS.md"])
def test_each_name_in_the_source_exists(page: str) -> None:
    files = [path for top in ("src", "tests", "fuzz", "bench", "scripts") for path in (REPO / top).rglob("*")]
    paths = [f"/{path.relative_to(REPO)}" for path in (*files, *REPO.iterdir())]
    sources = {path: path.read_text() for path in (REPO / "src").rglob("*.rs")}
    building = manual.read("Cargo.toml") + manual.read("scripts/build")
    words = set(re.findall(r"[\w-]+", "".join(sources.values()) + building))
    if page == "FORMATS.md":
        module = [path.read_text() for path in (REPO / "examples/etcd").rglob("*") if path.is_file()]
        words |= set(re.findall(r"[\w-]+", "".join(module)))

    def exists(name: str) -> bool:
        if any(path.endswith(f"/{name}") for path in paths):
            return True
        if name.endswith((".rs", ".py", ".toml")):
            return False
        if page == "FORMATS.md" and "::" not in name and re.search("[.:/]", name):
            # A stored name, in which a word in capitals stands for a value.
            return {part for part in re.split("[.:/]", name) if part and not part.isupper()} <= words
        if page == "FORMATS.md" and re.fullmatch(r"([a-z]+[_-])+[A-Z-]+|_\d", name):
            # The same, for a label or a device name, or the number that a label's key ends with.
            return set(re.findall("[a-z]+", name)) <= words
        *owners, last = name.split("::")
        if owners and owners[-1][0].isupper():
            declared = rf"(impl|enum|struct|trait)\b.* {owners[-1]}\b"
            return any(
                re.search(declared, text) and re.search(rf"\b{last}\b", text) for text in sources.values()
            )
        return {*owners, last} <= words

    names = re.findall(r"`(\w[\w:/.-]*)`", manual.prose(page))
    assert len(names) > 100
    assert [name for name in names if not exists(name)] == []
