import json
from pathlib import Path

import numpy as np
import pytest

import lit_seq
from lit_seq import Part, UserError
from lit_seq.part import Positive, build, default, differences
from tests import toys


class Wheel(Part):
    def __init__(self, size: Positive[int] = 1):
        self.size = size


class BigWheel(Wheel):
    def __init__(self, spokes=8):
        super().__init__(size=10 * spokes)


class Cart(Part):
    def __init__(self, spare=default(Wheel, size=2), wheels=(), **labels):
        self.spare, self.wheels = spare, wheels


def test_a_description_is_plain_and_builds_the_same_part():
    cart = Cart(wheels=(Wheel(np.int64(3)), BigWheel(2)), home=Path("shed"))
    description = json.loads(json.dumps(cart.describe()))
    again = build(description)
    assert again.describe() == description == cart.describe()
    assert [wheel.size for wheel in (again.spare, *again.wheels)] == [2, 3, 20]
    assert description["init_args"]["home"] == "shed"


@pytest.mark.parametrize("make", [toys.translator, toys.language_model, lit_seq.SelfPacedTranslator])
def test_our_models_are_described_by_public_names(make):
    model = make()
    description = json.loads(json.dumps(model.describe()))
    assert description["class_path"] == f"lit_seq.{type(model).__name__}"
    assert build(description).describe() == description


def test_nothing_is_shared_through_defaults_or_descriptions():
    cart = Cart()
    assert cart.spare is not Cart().spare
    cart.describe()["init_args"]["spare"]["init_args"]["size"] = 9
    assert cart.describe() == Cart().describe()


def test_an_assigned_setting_is_checked_and_recorded_at_any_depth():
    cart = Cart(wheels=[Wheel()])
    cart.spare = Wheel(3)
    cart.wheels.append(Wheel(4))
    cart.wheels[0].size = 5
    assert cart.describe() == Cart(Wheel(3), [Wheel(5), Wheel(4)]).describe()
    cart.spare.size = 0
    with pytest.raises(UserError, match="size must be above 0"):
        cart.describe()


def test_an_attribute_that_only_shares_the_name_of_an_argument_is_no_setting():
    class Counter(Part):
        def __init__(self, words="words.txt", size=None):
            self.words = {}

    counter = Counter()
    counter.words["ant"] = 1
    counter.size = 1
    assert counter.describe()["init_args"] == {"words": "words.txt", "size": None}


def test_a_subclass_refuses_an_assignment_without_effect_as_its_parent_does():
    class Same(lit_seq.Transformer):
        pass

    network = Same(8, heads=2)
    network.heads = 4
    with pytest.raises(UserError, match="This Same cannot change its heads"):
        network.describe()


def test_an_argument_that_cannot_be_described_is_refused_by_name():
    with pytest.raises(UserError, match="Wheel's size is a function"):
        Wheel(lambda: 1)


@pytest.mark.parametrize(
    ("description", "cause"),
    [
        ({"class_path": "collections.Counter"}, "--import collections"),
        ({"class_path": "lit_seq.UserError"}, "not known"),
        ({"class_path": "Words"}, "lit_seq.Words"),
        ({"class_path": "lit_seq.Words", "init_args": {"colour": 1}}, "colour"),
    ],
)
def test_only_known_parts_with_known_arguments_are_built(description, cause):
    with pytest.raises(UserError, match=cause):
        build(description)


def test_differences_are_named_by_their_dotted_paths():
    old, new = Cart(wheels=[Wheel(1)], gone=1), Cart(BigWheel(), [Wheel(5)], added=2)
    changes = differences(old.describe(), new.describe(), "cart")
    assert changes.keys() == {"cart.spare", "cart.wheels.0.size"}
    assert changes["cart.wheels.0.size"] == (1, 5)
