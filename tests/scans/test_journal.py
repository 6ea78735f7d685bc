from hypothesis import given
from hypothesis import strategies as st

from boltzsim.scans.journal import held_journal


@given(st.lists(st.binary(min_size=1, max_size=20), min_size=1, max_size=4), st.data())
def test_a_torn_tail_costs_only_the_records_in_it(tmp_path_factory, records, data):
    out = tmp_path_factory.mktemp("journal") / "scan.h5"
    path, ends = out.with_name("scan.h5.journal"), []
    with held_journal(out) as journal:
        for record in records:
            journal.append("owner", record)
            ends.append(path.stat().st_size)
    cut = data.draw(st.integers(0, ends[-1]))
    rubbish = data.draw(st.sampled_from([b"", b"\xfe" * 40])) if cut >= ends[0] else b""
    whole = path.read_bytes()
    path.write_bytes(torn := whole[:cut] + rubbish)
    kept = [record for record, end in zip(records, ends, strict=True) if torn[:end] == whole[:end]]
    with held_journal(out) as journal:
        assert journal.read("owner") == kept
        journal.append("owner", b"next")
        assert journal.read("owner") == [*kept, b"next"]
        assert journal.read("other") == []
    assert not path.exists()
