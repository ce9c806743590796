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


@pytest.mark.parametrize(
    ("sequence", "descriptions"),
    [
        (
            "t1c",
            [
                "3D_AX_T1_postcontrast",
                "T1 MPRAGE +C",
                "t1ce",
                "T1w Gd",
                "t1_mpr_KM",
                "pre-op T1c",
                "T1 GD pre-SRS",
                "T1 FLAIR post",
            ],
        ),
        (
            "t1",
            [
                "t1_mpr_tra",
                "AX T1 pre",
                "T1 postop",
                "T1 w/o contrast",
                "T1 non-contrast",
                "T1 cor",
                "T1 posterior fossa",
                "T1 postRT",
                "3D T1 C-",
                "T1 no IV contrast",
                "T1 vor KM",
            ],
        ),
        ("flair", ["T2 FLAIR", "t2_tirm_dark-fluid", "FLAIR post"]),
        ("t2", ["t2_tse", "CISS 3D"]),
        ("dwi", ["ep2d_diff_mddw_20", "DTI 30 dir"]),
        ("dsc", ["T2* perf"]),
        ("p", ["p", "DTI p map"]),
        (None, ["T1 post SUB", "ep2d_diff_ADC", "", "AX SWI"]),
    ],
)
def test_sequences_from_descriptions(sequence, descriptions):
    assert [guess_sequence(text) for text in descriptions] == [sequence] * len(descriptions)
