"""Time every feature through the widgets, the command line and Python: python everything.py [DATA [PYTHON]]

Each script also runs alone, and says what it measures. Those that need real data are passed over without DATA.
PYTHON is as for deep_features.py.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

ON_MADE_DATA = (
    "classify_speed",
    "classify_widget",
    "formats",
    "scene",
    "cohort",
    "measuring_at_size",
    "annotating",
    "killing",
)
ON_REAL_DATA = ("teaching", "objects", "shared_classes", "quality_control", "rounds", "rare_label", "deep_features")

if __name__ == "__main__":
    data, more = sys.argv[1:2], {"teaching": ["speed", "scene"], "deep_features": sys.argv[2:3]}
    # Peers run at full speed only where OpenBLAS may choose its own kernels.
    environment = {
        name: value for name, value in os.environ.items() if name not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
    }
    failed = []
    for script in ON_MADE_DATA + (ON_REAL_DATA if data else ()):
        print(f"\n## {script}, from {time.strftime('%H:%M')}", flush=True)
        command = [sys.executable, Path(__file__).with_name(f"{script}.py"), *data, *more.get(script, ())]
        if subprocess.run(command, env=environment, check=False).returncode:
            failed.append(script)
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
