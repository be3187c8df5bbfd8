import os
import tempfile

from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# Nothing that a test starts may write to the home folder or reach the model hub.
_HOME = tempfile.TemporaryDirectory(prefix="flock-tests-")
os.environ.update(XDG_CACHE_HOME=_HOME.name, XDG_CONFIG_HOME=_HOME.name, XDG_DATA_HOME=_HOME.name, HF_HUB_OFFLINE="1")
