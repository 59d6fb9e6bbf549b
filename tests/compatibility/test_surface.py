from tests.compatibility.surface import promised, surface


def test_nothing_that_was_released_has_gone_or_changed():
    assert "command npuc compile --data VALUE" in promised()
    assert sorted(promised() - surface()) == [], "docs/reference/compatibility.md allows only additions"
