def test_table_limits_are_not_padded_with_zeros(tmp_path, cli):
    path = tmp_path / "plots.csv"
    path.write_text("plot,north,ph,name\n1,5012345.25,4.5,a\n400,5012999.25,7.25,b\n")
    rows = [line.split() for line in cli("info", path).out.splitlines()[-4:]]
    expected = [["1", "400"], ["5012345", "5012999"], ["4.5", "7.25"], []]
    assert [row[4:] for row in rows] == expected
