"""The manual's page, run as written on toy text, with a reviewer who corrects some entries on Wednesday."""

import csv
import re
from pathlib import Path

import polib

import lit_seq
from tests import toys
from tests.promises.manual import shell

PAGE = Path(__file__).parents[1] / "docs" / "how-to" / "translators-week.md"
OLD = list(dict.fromkeys(toys.pairs(60)))
NEW = [f"{word} and {word}" for word in toys.WORDS]


def save(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text, "utf-8")


def catalog(pairs):
    entries = (f'msgid "{source}"\nmsgstr "{target}"\n\n' for source, target in pairs)
    return 'msgid ""\nmsgstr "Language: hsb\\n"\n\n' + "".join(entries)


def tmx(pairs):
    unit = '<tu><tuv xml:lang="en"><seg>{}</seg></tuv><tuv xml:lang="hsb"><seg>{}</seg></tuv></tu>'
    return f"<tmx><body>{''.join(unit.format(*pair) for pair in pairs)}</body></tmx>"


def approve_first_row(name, text, separator):
    first, *others = csv.DictReader(Path(name).read_text("utf-8").splitlines(), delimiter=separator)
    rows = [first.keys(), (first | {"output": text, "status": ""}).values(), *(row.values() for row in others)]
    save(name, "".join(separator.join(f'"{cell}"' for cell in row) + "\n" for row in rows))


def review():
    draft = polib.pofile("drafts/app.po")
    remembered, corrected, unread = draft
    assert remembered.msgstr == OLD[0][1] and corrected.fuzzy and unread.fuzzy
    corrected.msgstr = "FROM PO"
    corrected.fuzzy = False
    draft.save()
    xliff = Path("drafts/help.xlf").read_text("utf-8")
    target = '<target state="translated">FROM <g id="1">XLIFF</g></target>'
    save("drafts/help.xlf", re.sub("<target.*?</target>", target, xliff, count=1))
    approve_first_row("drafts/shop.csv", "- FROM CSV", ",")
    approve_first_row("drafts/letter.txt.review.tsv", "FROM TEXT", "\t")


def test_the_week(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save("sample.tmx", tmx(toys.pairs(12, seed=1)))
    save("old/app.po", catalog(OLD[:20]))
    save("old/books.tmx", tmx(OLD[20:]))
    units = (f"<trans-unit><source>{text}</source></trans-unit>" for text in ('a <g id="1">cat</g> too', NEW[2]))
    save(
        "new/help.xlf", f'<xliff version="1.2"><file source-language="en"><body>{"".join(units)}</body></file></xliff>'
    )
    save("new/app.po", catalog((source, "") for source in (OLD[0][0], *NEW[:2])))
    save("new/shop.csv", f"text,price\n{NEW[3]},1\n{NEW[4]},2\n")
    save("new/letter.txt", f"{NEW[5]}\n{NEW[6]}\n")
    lines = [NEW[0], "a <b>cat</b> too", NEW[3], NEW[5], NEW[1], NEW[2], NEW[4], NEW[6]]
    save("more/page.html", "".join(f"<p>{line}</p>" for line in lines))

    monday, tuesday, thursday, friday = re.findall(r"^```bash\n(.*?)^```", PAGE.read_text("utf-8"), re.S | re.M)
    shell.shell(monday)
    tuesday = tuesday.replace("below 50", "below 100")  # so that chance does not decide what the toy model marks
    assert shell.shell(tuesday)[0].err.endswith("below 100: 8\n")
    review()
    assert "4 of them from the memory" in shell.shell(thursday)[0].err
    expected = "<p>FROM PO</p><p>FROM <b>XLIFF</b></p><p>- FROM CSV</p><p>FROM TEXT</p>"
    assert Path("more-drafts/page.html").read_text("utf-8").startswith(expected)
    assert "5 untranslated or not approved" in shell.shell(friday)[0].err
    before, after = (lit_seq.load(f"runs/{day}") for day in ("monday", "friday"))
    assert after.provenance["examples"] > before.provenance["examples"]
    assert after.vocabulary.calibration not in (None, before.vocabulary.calibration)
    assert "Best scores" in Path("report.html").read_text("utf-8")
