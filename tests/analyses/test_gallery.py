from analyses import gallery
from gandalf_explain import plots


def test_the_gallery_shows_every_plot_with_its_call():
    calls = {picture: code for code, picture in gallery.blocks()}
    for name in plots.__all__:
        assert calls[f"gallery/{name}.png"].startswith(f"ge.plots.{name}(")
