"""Which card's readings go under which kernels."""

import pytest

from support.chrome import event, write_trace
from tracemerge import Source
from tracemerge.read.devices import Card
from tracemerge.timeline import Device

EPOCH = 1_772_359_200 * 10**9
UUIDS = [f"GPU-{digit * 8}-{digit * 4}-{digit * 4}-{digit * 4}-{digit * 12}" for digit in "abc"]


@pytest.fixture
def torch(tmp_path):
    def write(cards=1, used=0, name="torch.json", model="X1", uuids=(), **keys):
        listed = [{"id": index, "name": model} for index in range(cards)]
        for device, uuid in zip(listed, uuids, strict=False):
            device["uuid"] = uuid.removeprefix("GPU-")
        events = [event(name, 100_000, 100_000, cat="kernel", pid=used, tid=7, args={"correlation": 1})]
        return write_trace(
            tmp_path / name, events, baseTimeNanoseconds=EPOCH, deviceProperties=listed, **keys
        )

    return write


@pytest.fixture
def smi(tmp_path):
    """Card n draws 100 + n watts."""

    def write(cards=2, name="smi.csv", **options):
        rows = (f"2026/03/01 10:00:00.150, {n}, {UUIDS[n]}, X1, {100 + n} W\n" for n in range(cards))
        (tmp_path / name).write_text("timestamp, index, uuid, name, power.draw [W]\n" + "".join(rows))
        return Source(tmp_path / name, timezone="UTC", **options)

    return write


def watts_under(trace, kernel="torch.json"):
    (found,) = trace.slices(f"name = '{kernel}'")
    return [values[0][1] for path, values in trace.counters().items() if path[0] == found.path[0]]


def warnings(trace):
    return "\n".join(w for w in trace.report.sources[-1].warnings if w.startswith("GPU"))


def test_a_process_that_sees_fewer_cards_gets_no_cards_power(merged, torch, smi):
    trace = merged(torch(), smi())
    assert watts_under(trace) == []
    assert sorted(path[0] for path in trace.counters()) == [f"GPU {n} · X1 · smi.csv" for n in range(2)]
    assert warnings(trace).startswith("GPU 0, GPU 1: kept apart")


@pytest.mark.parametrize("visible", ["1", 1, UUIDS[1][:10]])
def test_visible_devices_say_which_card_it_had(merged, torch, smi, visible):
    trace = merged(torch(), smi(visible_devices=visible))
    assert (watts_under(trace), warnings(trace)) == ([101], "")


def test_a_process_that_sees_all_cards_is_joined_by_number_with_a_word(merged, torch, smi):
    trace = merged(torch(cards=2, used=1), smi())
    assert watts_under(trace) == [101]
    assert warnings(trace).startswith("GPU 1: joined by number alone")
    assert "kept apart" not in warnings(trace)


def test_another_model_is_another_card(merged, torch, smi):
    trace = merged(torch(model="Y2"), smi(cards=1))
    assert (watts_under(trace), "kept apart" in warnings(trace)) == ([], True)


def test_a_uuid_settles_it(merged, torch, smi):
    trace = merged(torch(cards=2, uuids=UUIDS[1::-1]), smi())
    assert (watts_under(trace), warnings(trace)) == ([101], "")
    assert watts_under(merged(torch(uuids=UUIDS[2:]), smi(cards=1))) == []


def test_a_uuid_outranks_the_user(merged, torch, smi):
    trace = merged(torch(uuids=UUIDS[2:]), smi(visible_devices="1"))
    assert (watts_under(trace), "is another card" in warnings(trace)) == ([], True)


def test_the_logs_of_several_machines_need_hosts(merged, torch, smi):
    ranks = [torch(name=f"{n}.json", host_name=f"node{n}", distributedInfo={"rank": n}) for n in range(2)]
    trace = merged(*ranks, smi(cards=1))
    assert (watts_under(trace, "0.json"), watts_under(trace, "1.json")) == ([], [])
    assert "its `host`" in warnings(trace)
    trace = merged(*ranks, smi(cards=1, host="node1"))
    assert (watts_under(trace, "0.json"), watts_under(trace, "1.json")) == ([], [100])


def test_two_logs_never_blend(merged, torch, smi):
    trace = merged(torch(), smi(1, "a.csv"), smi(1, "b.csv"))
    assert sorted(path[0] for path in trace.counters()) == ["GPU 0 · X1 · a.csv", "GPU 0 · X1 · b.csv"]


def test_amd_smi_counts_several_cards_in_its_own_order(merged, torch, tmp_path):
    (tmp_path / "amd.csv").write_text("timestamp,gpu,socket_power\n1772359200,0,100\n1772359200,1,101\n")
    trace = merged(torch(cards=2), tmp_path / "amd.csv")
    assert (watts_under(trace), "kept apart" in warnings(trace)) == ([], True)


def test_a_table_that_names_more_cards_than_the_process_saw_gets_a_warning(merged, torch):
    def table(cards):
        rows = [{"begin": EPOCH + 150_000_000, "gpu": n, "watts": 100 + n} for n in range(cards)]
        return Source(rows, clock="realtime", value="watts", device="GPU {gpu}")

    assert "names 2 devices and the traced process lists 1" in warnings(merged(torch(), table(2)))
    assert warnings(merged(torch(cards=2), table(2))) == ""


def test_processes_share_a_group_by_card_and_not_by_number(merged, torch):
    first = torch(name="a.json", uuids=UUIDS[:1])
    same = torch(name="b.json", cards=2, used=1, uuids=UUIDS[1::-1])
    other = torch(name="c.json", uuids=UUIDS[1:2])
    groups = {found.name: found.path[0] for found in merged(first, same, other).slices("category = 'kernel'")}
    assert groups == {"a.json": "GPU 0 · X1", "b.json": "GPU 0 · X1", "c.json": "GPU 0 · X1 · c.json"}


@pytest.mark.parametrize(
    ("one", "other", "on_one_host", "verdict"),
    [
        ({"uuid": "GPU-AB12-cd34"}, {"uuid": "ab12cd34"}, False, True),
        ({"uuid": "GPU-ab12", "bus_id": "3b:00.0"}, {"uuid": "GPU-ab13", "bus_id": "3b:00.0"}, True, False),
        ({"uuid": "0000-0000"}, {"uuid": "0000-0000"}, True, None),
        ({"uuid": "ab12"}, {"uuid": "ab12cd34"}, True, None),
        ({"bus_id": "00000000:3B:00.0"}, {"bus_id": "0000:3b:00"}, True, True),
        ({"bus_id": "0000:3b:00.0"}, {"bus_id": "0000:3b:00.0"}, False, None),
        ({"bus_id": "0001:3b:00.0"}, {"bus_id": "0000:3b:00.0"}, True, False),
        ({"bus_id": "[N/A]"}, {"bus_id": "[N/A]"}, True, None),
    ],
)
def test_spellings(one, other, on_one_host, verdict):
    cards = [Card.of(Device("GPU", **keys)) for keys in (one, other)]
    assert cards[0].is_same(cards[1], on_one_host=on_one_host) is verdict
