"""`edit` changes one place in a file, and no other byte."""

import codecs

MARKED = {
    "utf-8": codecs.BOM_UTF8,
    "utf-16-le": codecs.BOM_UTF16_LE,
    "utf-16-be": codecs.BOM_UTF16_BE,
    "utf-32-le": codecs.BOM_UTF32_LE,
}
FORMS = [
    (mark, encoding, ending)
    for mark, encoding in [
        *((mark, encoding) for encoding, mark in MARKED.items()),
        *((b"", encoding) for encoding in ("utf-8", "cp1252", "utf-16-le")),
    ]
    for ending in ("\n", "\r\n", "\r")
]


def test_encodings_line_ends_modes_and_links_are_kept(run, work):
    def saved(text, mark, encoding, ending):
        return mark + text.replace("\n", ending).encode(encoding)

    for number, form in enumerate(FORMS):
        (work / str(number)).write_bytes(saved("first\ncafé\nold\nlast", *form))
        (work / str(number)).chmod(0o751)
    (work / "mixed").write_bytes(b"a\r\nb\nc\r\n\x81")
    (work / "soft").symlink_to("mixed")
    (work / "hard").hardlink_to(work / "mixed")

    _, said = run(
        f"for n in range({len(FORMS)}): await edit(str(n), 'café\\nold', 'thé\\nnew\\nmore')",
        "await edit(path='soft', old_str='b', new_str='b\\nb')",
    )

    for number, form in enumerate(FORMS):
        assert (work / str(number)).read_bytes() == saved("first\nthé\nnew\nmore\nlast", *form), (
            form
        )
        assert (work / str(number)).stat().st_mode & 0o777 == 0o751
    assert said == "'Edited soft at line 2.'\n"
    assert (work / "soft").is_symlink()
    assert (work / "hard").read_bytes() == b"a\r\nb\nb\nc\r\n\x81"


def test_what_cannot_be_done_exactly_changes_nothing(run, work):
    before = "x = 1\nif x:\n    é = 'aaa'\nx = 1\n".encode("cp1252")
    (work / "f").write_bytes(before)
    refusals = {
        "'f', 'x = 1', ''": "2 times (lines 1, 4)",
        "'f', 'aa', ''": "2 times",
        "'f', 'if x:\\n  é', ''": "Line 2 differs only in whitespace",
        "'f', '', 'y'": "old_str is empty",
        "'f', 'aaa', '→'": "cp1252, which has no '→'",
        "'absent', 'a', 'b'": "absent is no file",
    }

    told = run(*(f"await edit({arguments})" for arguments in refusals))

    for text, reason in zip(told, refusals.values(), strict=True):
        assert reason in text
        assert text.endswith("Nothing was changed.\n")
    assert [(file.name, file.read_bytes()) for file in work.iterdir()] == [("f", before)]
