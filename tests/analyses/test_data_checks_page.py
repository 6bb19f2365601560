from analyses import data_checks


def test_a_planted_fault_is_counted_and_its_clean_table_is_not():
    label, column, change = data_checks.FAULTS["missing_codes"][0]
    clean = data_checks.CLEAN["Regression"]
    assert list(data_checks.drawn(label, clean, 2, data_checks.CHECKS)) == [{}, {}]
    found = list(data_checks.drawn(label, change, 2, data_checks.CHECKS))
    assert found == [{"missing_codes": (column,)}] * 2
