"""Launches the system's Chromium with its background network traffic disabled."""

import shutil

# Prefer the headless shell: it is the same engine without the browser UI, which is expensive to render.
CHROMIUM_PATH = next(filter(None, map(shutil.which, ["chromium-headless-shell", "chromium", "chromium-browser"])), None)

_DISABLED_FEATURES = "gpu", "quic", "background-networking", "component-update", "sync"


def launch_browser(playwright):
    return playwright.chromium.launch(
        executable_path=CHROMIUM_PATH, args=[f"--disable-{name}" for name in _DISABLED_FEATURES]
    )
