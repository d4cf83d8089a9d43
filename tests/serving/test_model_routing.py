import pytest

import lit_seq
from lit_seq import UserError
from lit_seq.serving.model_routing import Routes
from lit_seq.tokenization.tokenizers import Direction
from tests import toys


@pytest.fixture
def routes_of(named):
    def make(*pairs, glossary=None):
        routes = Routes([lit_seq.load(named(*pair.split())) for pair in pairs], Direction())
        if glossary:
            routes.add_glossary(glossary)
        return routes

    return make


def targets(routes):
    return {language["code"]: language["targets"] for language in routes.languages()}


def test_routes_of_several_models_and_directions(named):
    data = toys.pair_data(source="deu", target="eng_Latn", both_ways=True)
    toys.trainer(max_steps=1, limit_val_batches=0).fit(both := toys.translator(), data)
    other = lit_seq.load(named("pt_BR", "en"))
    routes = Routes([both, other], Direction())
    assert targets(routes) == {"de": ["en"], "en": ["de"], "pt": ["en"]}
    assert routes.sources("German") == ["en"] and routes.find("en", "German").options == {"to": "deu"}
    assert routes.find("pt", "EN").model is routes.find("pt-BR", "en").model is other
    with pytest.raises(UserError, match="as an earlier one does"):
        Routes([other, other], Direction())


def test_a_code_is_bare_where_only_one_language_has_it(routes_of):
    routes = routes_of("kor_Hang en_XX", "pt_BR en_XX", "pt_PT en_XX", "srp_Latn en_XX")
    assert targets(routes) == {"ko": ["en"], "pt-BR": ["en"], "pt-PT": ["en"], "sr": ["en"], "en": []}
    assert routes.languages()[-1]["name"] == "English"
    for name in ("ko", "ko-Hang", "kor_Hang"):
        assert routes.find(name, "en-XX").source == "kor_Hang"
    assert routes.find("sr", "en") is routes.find("sr-Latn", "en")


def test_a_glossary_serves_the_directions_that_its_header_names(routes_of, tmp_path):
    def terms(route):
        return [span.text for span in route.options["glossary"].find("Hund dog")]

    (glossary := tmp_path / "terms.tsv").write_text("id\tEnglish\tde\n1\tdog\tHund\n")
    routes = routes_of("de en", "en de", "de fr", glossary=glossary)
    assert terms(routes.find("de", "en")) == ["dog"] and terms(routes.find("en", "de")) == ["Hund"]
    assert "glossary" not in routes.find("de", "fr").options
    glossary.write_text("Hund\tdog\n")
    assert terms(routes_of("de en", glossary=glossary).find("de", "en")) == ["dog"]
    with pytest.raises(UserError, match="first row names the languages"):
        routes_of("de en", "de fr", glossary=glossary)
