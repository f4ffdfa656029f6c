import matplotlib.pyplot as plt
import pytest
from IPython.core.interactiveshell import InteractiveShell

from cronloop.notebook.display import configure_display


@pytest.fixture(scope="module")
def shell():
    with pytest.MonkeyPatch.context() as patch, plt.rc_context():
        configure_display.cache_clear()  # each module gets a new shell, then resets the style
        plt.switch_backend("agg")
        patch.setattr(plt, "show", plt.close)
        patch.setattr(plt, "install_repl_displayhook", lambda: None)
        yield InteractiveShell.instance()
    InteractiveShell.clear_instance()
