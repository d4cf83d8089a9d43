import html

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from tests.documents.engines import job_of, translated

RENDER = MarkdownIt().enable(["table", "strikethrough"]).render
PAGE = """\
---
title: kept
---
# «1. a title» #

«under»
=====

> [!NOTE]
> «a» **«bold» _«word»_** «and» `code`
> «go» [«here»](<a b> "kept") «or» [«there»][ref],\\
> <https://kept.example> ![kept](a.png) «end»[^1].

- [ ] «task» $x_1$
  1. «inner»
     «wrapped» <kbd>kept</kbd>

```python
kept
```

    kept

| «a» | «a» |
|---|--:|
| `x\\|y` «cell» | «b» \\| «c» |

:::tip
«advice» &lt;b> snake_case
:::

<p align="center">«markup»</p>

[ref]: https://kept.example
[^1]: «a note»
"""


def test_only_the_words_change():
    pieces = PAGE.replace("»", "«").split("«")
    before = "".join(pieces)
    after = "".join(piece.upper() if number % 2 else piece for number, piece in enumerate(pieces))
    assert translated("a.md", before, str) == before
    assert translated("a.md", before) == after.replace("&lt;b> snake", "\\<b> snake")
    assert translated("a.md", before.replace("\n", "\r\n")) == translated("a.md", before).replace("\n", "\r\n")


def test_an_inline_element_ends_no_sentence():
    assert job_of("a.md", "Run `ls`\nand *read* [it](x).").lines == ["Run {x1} and <g2>read</g2> <g3>it</g3>."]


@pytest.mark.parametrize("link", ["[dog]", "[dog][]"])
def test_a_link_that_is_named_by_its_text_keeps_its_address(link):
    assert '<a href="x">Hund</a>' in RENDER(translated("a.md", f"{link}\n\n[dog]: x", lambda _: "Hund"))


def test_emphasis_survives_its_new_neighbours():
    assert RENDER(translated("a.md", "a _b_ c", lambda _: "这<g1>“是”</g1>的")) == "<p>这<em>“是”</em>的</p>\n"


@settings(max_examples=50, deadline=None)
@given(st.lists(st.sampled_from([*"a *_`#>-+|[]()!<&\\~=:", "1.", "<b>", "&lt;", "[a](b)"]), min_size=1).map("".join))
def test_what_a_model_writes_stays_text(written):
    if words := written.split():
        page = "zz zz\nzz\n\n## zz\n\n|zz|\n|-|\n\n- zz\n\nzz\n=="
        plain = RENDER(page.removeprefix("zz zz\n")).replace("zz", html.escape(" ".join(words)))
        assert RENDER(translated("a.md", page, lambda _: written)).split() == plain.split()
