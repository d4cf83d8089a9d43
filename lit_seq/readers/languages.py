"""Moved."""

from lit_seq.readers.language_codes import closest_language as closest_language
from lit_seq.readers.language_codes import find_language as find_language
from lit_seq.readers.language_codes import language_code as language_code
from lit_seq.readers.language_codes import language_name as language_name
from lit_seq.readers.language_codes import language_tag as language_tag
from lit_seq.readers.language_codes import match_languages as match_languages
from lit_seq.readers.language_codes import offer_languages as offer_languages
