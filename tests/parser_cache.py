"""Remembers what jsonargparse makes of a built-in class's arguments.

It parses them about four times over at each level of nesting, which takes most of the time of a toy command, and most
tests give the same few models. Errors and users' classes are never remembered, and a new interpreter has no cache.
"""

import copy

from jsonargparse import ArgumentParser, Namespace, _common, _typehints, get_loader

_parse_object = ArgumentParser.parse_object
_results = {}


def install():
    ArgumentParser.parse_object = _parse_once


def _parse_once(parser, obj, *args, **kwargs):
    if not (getattr(parser, "_inner_parser", False) and _is_plain([obj, args, kwargs])):
        return _parse_object(parser, obj, *args, **kwargs)
    modes = _typehints.sub_defaults.get(), _common.lenient_check.get()
    patches = _typehints.discard_prior_init_args.__code__, get_loader("yaml").__code__
    key = parser, repr([obj, args, kwargs]), modes, patches
    if key in _results:
        return copy.deepcopy(_results[key])
    result = _parse_object(parser, obj, *args, **kwargs)
    if _is_plain(result):
        _results[key] = copy.deepcopy(result)
    return result


def _is_plain(value):
    """Whether `repr` shows all of `value`, and it holds neither a file that was read nor a class to import."""
    if isinstance(value, Namespace):
        value = vars(value)
    if isinstance(value, dict):
        return str(value.get("class_path", "lit_seq.")).startswith("lit_seq.") and _is_plain(list(value.values()))
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return value is None or type(value) in (bool, int, float, str)
