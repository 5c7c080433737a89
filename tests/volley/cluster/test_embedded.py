from volley.cluster.embedded import ray_environment


def test_the_displays_key_is_not_sought_in_rays_scratch_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "real"))
    monkeypatch.delenv("XAUTHORITY", raising=False)
    assert ray_environment(tmp_path)["XAUTHORITY"] == str(tmp_path / "real" / ".Xauthority")
