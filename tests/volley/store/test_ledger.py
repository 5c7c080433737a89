import pytest

from protos.errors import InputError
from volley.store.folder import RunFolder
from volley.store.ledger import VERSIONS_PER_BLOCK, Ledger, new_identity, parse_identity
from volley.store.mirror import Mirror
from volley.store.storage import Storage


def test_no_version_is_handed_out_twice_even_from_storage_alone(tmp_path):
    folder = RunFolder(tmp_path)
    mirror = Mirror(folder, Storage(tmp_path / "storage"))
    ledger = Ledger(folder, new_identity(), mirror)
    first, second = ledger.reserve_versions(), ledger.reserve_versions()
    assert (first[0], second[0]) == (1, first[-1] + 1)
    for stored in (folder.identity.read_bytes(), mirror.stored_identity()):
        assert Ledger(folder, parse_identity(stored, "here"), None).reserve_versions()[0] > second[-1]


def test_failing_storage_uses_up_no_versions(tmp_path):
    folder, blocked = RunFolder(tmp_path), tmp_path / "storage"
    blocked.touch()
    ledger = Ledger(folder, new_identity(), Mirror(folder, Storage(blocked)))
    for _ in range(3):
        with pytest.raises(FileExistsError):
            ledger.reserve_versions()
    blocked.unlink()
    assert ledger.reserve_versions() == range(1, VERSIONS_PER_BLOCK + 1)


def test_a_change_that_was_not_written_does_not_count(tmp_path):
    ledger = Ledger(RunFolder(tmp_path / "missing"), new_identity(), None)
    with pytest.raises(FileNotFoundError):
        ledger.record(port=1)
    assert ledger.identity.port is None


@pytest.mark.parametrize(
    ("data", "message"),
    [(b"{", "damaged"), (b'{"port": "x"}', "damaged"), (b'{"format_version": 2}', "Upgrade Volley")],
)
def test_an_unreadable_identity_is_explained(data, message):
    with pytest.raises(InputError, match=message):
        parse_identity(data, "here")
