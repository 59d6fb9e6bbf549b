"""Sound and sensor readings as samples."""

import numpy as np
import pytest
import soundfile

from npuc.data import InputSpec, Preprocess, load_samples, recordings
from npuc.errors import InputError

PCM = np.arange(1, 11, dtype=np.int16) * 1024


def load(path, shape, dtype="float32", **settings):
    samples = load_samples(
        path, [InputSpec("x", shape, np.dtype(dtype), False, False)], Preprocess(**settings)
    )
    return np.array([sample["x"].ravel() for sample in samples]), samples


@pytest.mark.parametrize("suffix", ["wav", "flac"])
@pytest.mark.parametrize(
    ("length", "settings", "expected"),
    [
        (12, {}, [[*range(1, 11), 0, 0]]),
        (12, {"align": "centre"}, [[0, *range(1, 11), 0]]),
        (4, {"long": "cut", "align": "end"}, [[7, 8, 9, 10]]),
        (4, {"long": "frame"}, [[1, 2, 3, 4], [5, 6, 7, 8]]),
        (4, {"long": "frame", "hop": 3}, [[1, 2, 3, 4], [4, 5, 6, 7], [7, 8, 9, 10]]),
    ],
)
def test_padding_cutting_and_framing(tmp_path, suffix, length, settings, expected):
    soundfile.write(tmp_path / f"a.{suffix}", PCM, 8000)
    values, samples = load(tmp_path, (1, length), sample_rate=8000, **settings)
    np.testing.assert_array_equal(values * 32, expected)
    assert not samples.warnings


def test_an_integer_input_gets_the_pcm_and_guesses_are_told(tmp_path):
    soundfile.write(tmp_path / "a.wav", PCM, 8000)
    values, samples = load(tmp_path, (1, 8), "int16")
    np.testing.assert_array_equal(values[0], PCM[:8])
    assert "preprocess.sample_rate" in samples.warnings[0] and "were cut" in samples.warnings[1]


@pytest.mark.parametrize(
    ("sound", "rate", "settings", "message"),
    [
        (PCM, 16000, {}, "b.wav has 16000 Hz, but a.wav has 8000"),
        (PCM, 8000, {"sample_rate": 16000}, "a.wav has 8000 Hz, but preprocess.sample_rate is 16000"),
        (np.stack([PCM, PCM], 1), 8000, {}, "b.wav has 2 channels"),
        (PCM[:0], 8000, {}, "b.wav is empty"),
        (PCM[:5], 8000, {"short": "refuse"}, "b.wav has 5 samples, but the model takes 10"),
        (PCM, 8000, {"crop": 4}, "preprocess.crop does not apply"),
    ],
)
def test_a_file_that_does_not_fit_is_named(tmp_path, sound, rate, settings, message):
    soundfile.write(tmp_path / "a.wav", PCM, 8000)
    soundfile.write(tmp_path / "b.wav", sound, rate)
    with pytest.raises(InputError, match=message):
        load(tmp_path, (1, 10), **settings)


@pytest.mark.parametrize(
    ("shape", "first"), [((1, 3, 2), [0, 9, 1, 8, 2, 7]), ((1, 2, 3), [0, 1, 2, 9, 8, 7])]
)
def test_sensor_readings_in_windows(tmp_path, shape, first):
    rows = [f"12:0{i},{i},{9 - i},{int(i > 3)}" for i in range(7)]
    (tmp_path / "walk.csv").write_text("\n".join(["Time (s),ax,ay,label", *rows]))
    values, samples = load(tmp_path / "walk.csv", shape, hop=2)
    assert values[0].tolist() == first and samples.labels.tolist() == [0, 0, 1]
    assert load(tmp_path / "walk.csv", (1, 7), columns=["AY"])[0].tolist() == [list(range(9, 2, -1))]


@pytest.mark.parametrize("suffix", ["wav", "flac", "csv"])
def test_damaged_files_are_read_or_refused(tmp_path, suffix):
    path, rng = tmp_path / f"a.{suffix}", np.random.default_rng(0)
    if suffix == "csv":
        path.write_text("a,label\n" + "".join(f"{x}.5,1\n" for x in range(20)))
    else:
        soundfile.write(path, np.tile(PCM, 4), 8000)
    whole = np.frombuffer(path.read_bytes(), np.uint8)
    for _ in range(150):
        damaged = whole[: rng.choice([len(whole), rng.integers(1, len(whole))])].copy()
        damaged[rng.integers(len(damaged), size=2)] = rng.integers(256, size=2)
        path.write_bytes(damaged.tobytes())
        try:
            assert np.isfinite(load(path, (1, 10))[0]).all()
        except InputError as error:
            assert path.name in str(error) or str(tmp_path) in str(error)


@pytest.mark.parametrize("cell", ["#DIV/0!", "#N/A", "#NAME?"])
def test_a_spreadsheets_error_is_no_comment(tmp_path, cell):
    (tmp_path / "a.csv").write_text(f"#Logger 2\nax,ay\n1,2\n{cell},4\n5,6\n")
    with pytest.raises(InputError, match=r"line 4: '#.*' is not a number"):
        load(tmp_path, (1, 4))


def test_a_comma_that_may_mark_thousands_is_refused(tmp_path):
    (tmp_path / "a.csv").write_text('ax,ay\n"0,125","16,384"\n')
    with pytest.raises(InputError, match="line 2: the comma in '16,384'"):
        load(tmp_path, (1, 2))
    (tmp_path / "a.csv").write_text("ax;ay\n0,125;16,375\n")
    assert load(tmp_path, (1, 2))[0].tolist() == [[0.125, 16.375]]


def test_tables_whose_columns_differ_in_order(tmp_path):
    (tmp_path / "a.csv").write_text("ax,ay\n1,2\n")
    (tmp_path / "b.csv").write_text("AY,AX\n2,1\n")
    with pytest.raises(InputError, match=r"b\.csv has its columns in another order than a\.csv"):
        load(tmp_path, (1, 2))
    assert load(tmp_path, (1, 2), columns=["ax", "ay"])[0].tolist() == [[1, 2], [1, 2]]


@pytest.mark.parametrize(
    "above",
    [
        "# time,ax,ay\n",
        "# Logger 2\n#time ax ay\n",
        "Walking\n,,\n\nTime,AX,AY\n",
        ",Acceleration,\ntime,ax,ay\n",
        "sep=,\ntime,ax,ay\n",
    ],
)
def test_the_headings_are_found_among_titles_and_comments(tmp_path, above):
    (tmp_path / "a.csv").write_text(above + "0,1,2\n1,3,4\n2,5,6\n")
    assert load(tmp_path, (1, 6))[0].tolist() == [[1, 2, 3, 4, 5, 6]]


def test_a_comment_of_another_width_is_no_heading(tmp_path):
    (tmp_path / "a.csv").write_text("# time of the walk\n1,2\n3,4\n")
    assert load(tmp_path, (1, 4))[0].tolist() == [[1, 2, 3, 4]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ax,ay\ng,g\n1,2\n", "line 2: 'g' is not a number.* titles or units"),
        ("ax;ay\n0,5;1\n1.024;2\n", "line 3: the point in '1.024' may mark thousands"),
    ],
)
def test_a_row_that_may_be_misread_is_refused(tmp_path, text, message):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        load(tmp_path, (1, 2))


@pytest.mark.parametrize("suffix", ["wav", "csv"])
def test_too_many_windows_are_refused(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(recordings, "MAX_WINDOWS", 8)
    soundfile.write(tmp_path / "a.wav", PCM, 8000)
    np.savetxt(tmp_path / "a.csv", PCM)
    with pytest.raises(InputError, match=r"9 samples.*Give a longer hop"):
        load(tmp_path / f"a.{suffix}", (1, 2), long="frame", hop=1)
