from refold.adapters import world


def test_the_time_is_utc_to_the_millisecond_across_a_change_of_second(monkeypatch):
    moments = iter([1_798_761_599_007_000_000, 1_798_761_599_999_999_999, 1_798_761_600 * 10**9])

    with monkeypatch.context() as patch:
        patch.setattr(world.time, "time_ns", lambda: next(moments))
        times = [world.SystemWorld().now() for _ in range(3)]

    assert times == [
        "2026-12-31T23:59:59.007Z",
        "2026-12-31T23:59:59.999Z",
        "2027-01-01T00:00:00.000Z",
    ]
