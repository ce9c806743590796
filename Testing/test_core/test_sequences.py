import pytest

from brainseg.core.sequences import guess_sequence


@pytest.mark.parametrize(
    ("sequence", "descriptions"),
    [
        ("t1", ["T1 zonder Gd", "T1 o. KM", "T1pre_reg", "T1 sem contraste", "T1 ohne Dotarem"]),
        ("t1c", ["T1 Dotarem", "t1 mitKM", "3DT1GADO", "T1 con contraste", "T1 met Gd"]),
        ("t2", ["Ax T2 PROPELLER"]),
        (None, ["dT1", "T1 post Subtraktion", "Ax T2* GRE", "DWI_dir80_AP_TENSOR_B0"]),
    ],
)
def test_descriptions_as_hospitals_write_them(sequence, descriptions):
    assert [guess_sequence(each) for each in descriptions] == [sequence] * len(descriptions)
