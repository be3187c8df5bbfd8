from PIL import Image

from napari_flock.cli.demo import demo


def test_without_a_display_the_demo_writes_a_picture(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("QT_QPA_PLATFORM", "offscreen")
    monkeypatch.chdir(tmp_path)
    demo()
    with Image.open(tmp_path / "flock-demo.png") as picture:
        assert picture.width > picture.height
        assert len(picture.getcolors(1 << 24)) > 100
    assert "volume_mL" in capsys.readouterr().out
