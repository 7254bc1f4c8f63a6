from hashlib import sha256

from chalicelib.store.case_folding import fold_case
from chalicelib.store.keys import build_name_sort_key


def test_case_folding_matches_unicode_14():
    characters = "".join(chr(code_point) for code_point in range(0x110000) if not 0xD800 <= code_point < 0xE000)
    # From Python 3.11's `casefold`.
    expected_digest = "0b6a26871128d7c8ad48627484bd71d3270ab34d7ffdd4539299ea376e8792d5"
    assert sha256(fold_case(characters).encode()).hexdigest() == expected_digest
    assert fold_case(characters[:128]) == characters[:128].casefold()


def test_uppercase_letter_from_later_unicode_is_not_folded():
    assert build_name_sort_key("\ua7cbStraße").startswith("\ua7cbstrasse\t")
