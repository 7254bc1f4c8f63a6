"""Case folding for stored keys, which must give the same result on every Python version."""

import re

_CASED_PATTERN = re.compile(
    r"[\u0041-\u0376\u037f\u0386-\u038a\u038c\u038e-\u03a1\u03a3-\u052e\u0531-\u0556\u0587\u10a0-\u10c5\u10c7"
    r"\u10cd\u13f8-\u13fd\u1c80-\u1c88\u1c90-\u1cba\u1cbd-\u1cbf\u1e00-\u1f0f\u1f18-\u1f1d\u1f28-\u1f3f"
    r"\u1f48-\u1f4d\u1f50-\u1f56\u1f59\u1f5b\u1f5d\u1f5f-\u1f6f\u1f80-\u1fb4\u1fb6-\u1fc4\u1fc6-\u1fd3"
    r"\u1fd6-\u1fdb\u1fe2-\u1fec\u1ff2-\u1ff4\u1ff6-\u1ffc\u2126-\u2183\u24b6-\u24cf\u2c00-\u2cf2\ua640-\ua69a"
    r"\ua722-\ua7c9\ua7d0\ua7d6-\ua7d8\ua7f5\uab70-\uabbf\ufb00-\ufb06\ufb13-\ufb17\uff21-\uff3a"
    r"\U00010400-\U00010427\U000104b0-\U000104d3\U00010570-\U0001057a\U0001057c-\U0001058a\U0001058c-\U00010592"
    r"\U00010594-\U00010595\U00010c80-\U00010cb2\U000118a0-\U000118bf\U00016e40-\U00016e5f\U0001e900-\U0001e921]+"
)
"""Matches the ranges assigned in Unicode 14 that contain cased characters.

Characters assigned later are excluded, because only newer Python versions fold them.
"""


def fold_case(name: str) -> str:
    return _CASED_PATTERN.sub(lambda match: match[0].casefold(), name)
