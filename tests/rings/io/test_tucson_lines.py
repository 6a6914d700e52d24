import re

from hypothesis import given
from hypothesis import strategies as st

from geoml.rings.io.tucson_lines import parse_fixed_width

FIELDS = st.one_of(
    st.integers(-99_999, 999_999).map("{:6}".format), st.text(" -05x", min_size=6, max_size=6)
)


@given(st.lists(FIELDS, max_size=9))
def test_a_field_is_blank_or_a_right_aligned_integer_of_up_to_five_digits(fields):
    row = parse_fixed_width(f"CORE01A 1950{''.join(fields)}   120")
    if all(re.fullmatch(r" *(-?\d{1,5})?", field) for field in fields):
        assert row == ("CORE01A", 1950, [*(int(field.strip() or -1) for field in fields), 120])
    else:
        assert row is None
