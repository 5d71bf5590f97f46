"""Kills and rebalances lose and double no row. `window_faults.py` has the long run."""

from tests.service.window_faults import weather


def test_each_message_is_in_one_window(new_broker):
    with new_broker() as broker:
        report = weather(broker, "kafka-python", ["kill", "join"], seed=0)
    wrongs = ("rows lost", "rows doubled", "rows late", "lost", "differ")
    assert {name: report[name] for name in wrongs} == dict.fromkeys(wrongs, 0)
    assert (report["wide records"]["lost"], report["wide records"]["differ"]) == (0, 0)
    assert report["opened"].keys() == {"value", "traffic"}
